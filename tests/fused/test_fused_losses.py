"""The losses on an output layer beyond the plain cross entropy, against fp64."""

import pytest
import torch

import gems
from gems import fused

from ..memory import peak_bytes
from ..support import Maker, make, tensor
from .references import assert_near, check_op, linear_cross_entropy, linear_log_probs
from .test_fused_layers import each_dtype, targets


def layer(dtype=torch.float32, features=24):
    make = Maker(dtype)
    return make(4, 9, features, low=-1, high=1), make(301, features, low=-0.3, high=0.3)


@each_dtype
@pytest.mark.parametrize(("reduction", "chunk_rows"), [("mean", 16), ("none", 16), ("mean", 5), ("none", 5)])
def test_all_options_of_the_linear_loss_at_once(dtype, reduction, chunk_rows):
    options = {"logit_scale": 1.7, "softcap": 2.5, "label_smoothing": 0.2, "z_loss": 0.01}
    operands = *layer(dtype), targets(301, 4, 9), make(301, dtype=dtype) / 9
    check_op("linear_cross_entropy", *operands, reduction=reduction, chunk_rows=chunk_rows, **options)


@pytest.mark.parametrize("classes", [301, 20], ids=["by classes", "too few classes for that"])
@pytest.mark.parametrize("trained", [(1,), (0, 2), (1, 2)], ids=str)
def test_thin_chunks_give_just_the_wanted_gradients(classes, trained):
    hidden, weight = layer(torch.bfloat16)
    operands = [hidden, weight[:classes], make(classes, dtype=torch.bfloat16) / 9]
    wide, target = [each.double() for each in operands], targets(classes, 4, 9)
    for place in trained:
        operands[place].requires_grad_(), wide[place].requires_grad_()
    with gems.record() as calls:
        fused.linear_cross_entropy(*operands[:2], target, operands[2], chunk_rows=3).backward()
    linear_cross_entropy(*wide[:2], target, wide[2]).backward()
    assert calls.handled["gems.linear_cross_entropy"] == 1
    for place in trained:
        assert_near(operands[place].grad, wide[place].grad, torch.bfloat16)


def test_thin_chunks_hold_the_weights_gradient_only_once():
    hidden, weight = (make(rows, 256, dtype=torch.bfloat16).requires_grad_() for rows in (64, 4096))
    target = targets(4096, 64)

    def step():
        torch.autograd.grad(fused.linear_cross_entropy(hidden, weight, target, chunk_rows=4), weight)

    with gems.record() as calls:
        step()
    assert calls.handled["gems.linear_cross_entropy"] == 1
    assert peak_bytes(step) < 1.5 * weight.nbytes


def test_a_retained_graph_keeps_its_gradients():
    hidden, weight = (each.requires_grad_() for each in layer())
    with gems.record() as calls:
        loss = 3 * fused.linear_cross_entropy(hidden, weight, targets(301, 4, 9))
    assert calls.handled["gems.linear_cross_entropy"] == 1
    first = [each.clone() for each in torch.autograd.grad(loss, (hidden, weight), retain_graph=True)]
    torch.testing.assert_close(torch.autograd.grad(loss, (hidden, weight)), first, rtol=0, atol=0)


@pytest.mark.parametrize(
    "option", [{"logit_scale": 0.25}, {"softcap": 1}, {"label_smoothing": 1}, {"z_loss": 0.5}], ids=str
)
def test_each_option_alone(option):
    check_op("linear_cross_entropy", *layer(), targets(301, 4, 9), **option)


def test_log_probs():
    check_op("linear_log_probs", *layer(), targets(301, 4, 9), make(301) / 9, logit_scale=0.5)


def test_dpo():
    check_op("linear_dpo_loss", *layer(), targets(301, 4, 9), make(4) - 30, beta=0.05)


def test_grpo():
    operands = *layer(), targets(301, 4, 9), tensor([1.5, -0.5, 0.25, -2.0])
    log_probs = linear_log_probs(*operands[:3])
    old, reference = (log_probs + make(4, 9, low=-0.6, high=0.6) for _ in range(2))
    old[operands[2] < 0] = reference[operands[2] < 0] = torch.nan
    check_op("linear_grpo_loss", *operands)
    check_op(
        "linear_grpo_loss", *operands, old_log_probs=old, reference_log_probs=reference, beta=0.1,
        clip=(0.1, 0.3),
    )  # fmt: skip


def distillation(hidden, weight, bias, teacher, **options):
    return fused.linear_distillation_loss(hidden, weight, *teacher[:2], bias, *teacher[2:], **options)


@each_dtype
@pytest.mark.parametrize(("reduction", "temperature"), [("mean", 2), ("sum", 1), ("none", 0.7)])
def test_distillation_from_a_wider_teacher_that_rules_classes_out(dtype, reduction, temperature):
    ruled_out = make(301, dtype=dtype).div(9).masked_fill(make(301) > 0, -torch.inf)
    options = {"reduction": reduction, "temperature": temperature, "chunk_rows": 16}
    check_op(
        "linear_distillation_loss", *layer(dtype), make(301, dtype=dtype) / 9, function=distillation,
        teacher=(*layer(dtype, 40), ruled_out), **options,
    )  # fmt: skip


def test_the_teacher_gets_no_gradient():
    student, teacher = ([each.requires_grad_() for each in layer()] for _ in range(2))
    fused.linear_distillation_loss(*student, *teacher).backward()
    assert [each.grad is None for each in student + teacher] == [False, False, True, True]
