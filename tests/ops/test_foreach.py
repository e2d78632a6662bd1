"""Lists of tensors, as optimisers and gradient clipping pass them."""

import pytest
import torch

import gems
from tests.support import DEVICE, check, check_raises, make, tensor

SHAPES = [(3,), (), (0, 4), (64, 65), (5000,), (16, 16), (1,), (7, 3)]


def assorted(**options):
    return [make(*shape, **options) for shape in SHAPES * 6]


def updated(function):
    def update(outs, *others, **named):
        function(outs, *others, **named)
        return outs

    return update


@pytest.mark.quick
def test_each_tensor_gets_its_own_number():
    xs = assorted()
    arguments = xs, assorted(), assorted(low=1), [0.1 * k for k in range(len(xs))]
    check(updated(torch._foreach_addcdiv_), *arguments, served="_foreach_addcdiv_.ScalarList")


def test_layouts_and_dtypes_may_differ_within_a_list():
    xs = [make(4, 6).t(), make(4, 6).t(), make(9)[::2], make(5, dtype=torch.bfloat16), make(5), make(3, 1)]
    ys = [make(4, 6).t(), make(6, 4), make(5), make(5), make(5, dtype=torch.int64), make(1)]
    check(torch._foreach_add, xs, ys, alpha=2, served="_foreach_add.List")
    check(updated(torch._foreach_add_), xs, ys, alpha=2, served="_foreach_add_.List")


def test_a_list_may_be_its_own_operand():
    check(updated(lambda xs: torch._foreach_mul_(xs, xs)), [make(5), make(7)], served="_foreach_mul_.List")


@pytest.mark.skipif(DEVICE.type != "cpu", reason="the call goes to stock, whose GPU kernel races with itself")
def test_a_tensor_that_is_listed_twice_is_updated_twice():
    x = tensor([1.0, 2.0])
    with gems.use_gems(force=True):
        torch._foreach_mul_([x, x], 2)
    assert x.tolist() == [4.0, 8.0]


def test_an_update_is_seen_by_autograd():
    def versions(xs):
        before = [x._version for x in xs]
        torch._foreach_add_(xs, 1.0)
        return [x._version > old for x, old in zip(xs, before, strict=True)]

    assert check(versions, [make(3), make(4)], served="_foreach_add_.Scalar") == [True, True]


def test_invalid_lists_raise():
    check_raises(torch._foreach_add, [make(3)], [make(3), make(3)])
    check_raises(torch._foreach_mul, [make(3)], make(3))
    check_raises(torch._foreach_div_, [make(3, dtype=torch.int64)], 2)


@pytest.mark.parametrize("order", [2, 1, float("inf")])
def test_norms(order):
    check(torch._foreach_norm, [x for x in assorted() if x.numel()], order, served="_foreach_norm.Scalar")


@pytest.mark.parametrize(
    ("optimiser", "options"),
    [(torch.optim.AdamW, {"amsgrad": True}), (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1})],
)
def test_training_steps(optimiser, options):
    def train(parameters, grads):
        stepper = optimiser(parameters, lr=0.01, foreach=True, **options)
        for _ in range(3):
            for parameter, grad in zip(parameters, grads, strict=True):
                parameter.grad = grad.clone()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            stepper.step()
        return parameters

    check(train, assorted()[:8], assorted()[:8], served=["_foreach_norm.Scalar", "_foreach_mul_.Tensor"])
