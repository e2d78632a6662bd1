"""The experts of a mixture, against fp64."""

import pytest
import torch

import gems
from gems import fused

from ..support import Maker, make
from . import references
from .references import check_op
from .test_fused_layers import each_dtype


def mixture(tokens, dtype=torch.float32, count=6, k=2, features=70, inner=50):
    make = Maker(dtype)
    experts = make(tokens, count).argsort(-1)[:, :k]
    matrices = make(count, 2 * inner, features) / 30, make(count, features, inner) / 30
    return [make(tokens, features), experts, make(tokens, k, low=0, high=1), *matrices]


@each_dtype
@pytest.mark.parametrize("tokens", [1, 3, 150])
def test_values_and_gradients(dtype, tokens):
    check_op("mixture_of_experts", *mixture(tokens, dtype))


@pytest.mark.parametrize("tokens", [3, 150])
def test_idle_repeated_and_absent_experts(tokens):
    operands = mixture(tokens)
    operands[1] = torch.where(operands[1] < 3, 6, operands[1] // 5 * 5).int()
    check_op("mixture_of_experts", *operands, activation="gelu_tanh")


@pytest.mark.parametrize(("tokens", "k"), [(0, 2), (3, 0)])
def test_without_pairs(tokens, k):
    check_op("mixture_of_experts", *mixture(tokens, k=k))


@pytest.mark.parametrize("tokens", [3, 150])
def test_other_layouts_and_wider_routing_weights(tokens):
    x, experts, weights, *matrices = mixture(tokens, torch.bfloat16)
    x, experts, weights, *matrices = (each.mT.contiguous().mT for each in (x, experts, weights, *matrices))
    check_op("mixture_of_experts", x, experts, weights.float(), *matrices, activation="gelu")


def test_frozen_experts_and_the_router():
    x, _, _, *matrices = mixture(150)
    router = make(6, 70).div(30).requires_grad_()

    def gradient(ops):
        weights, experts = ops.topk_softmax(x @ router.T, 2, renormalize=True)
        return torch.autograd.grad(
            ops.mixture_of_experts(x, experts, weights, *matrices).square().sum(), router
        )

    with gems.record() as calls:
        references.assert_near(*gradient(fused), *gradient(references), torch.float32)
    assert calls.handled["gems.mixture_of_experts_backward"] == 1
