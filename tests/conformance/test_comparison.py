"""The comparison itself: it notices each kind of wrong answer, and accepts a different rounding."""

import math

import pytest
import torch
import torch.nn.functional as F

from .calls import Call, overload
from .compare import Rules, difference
from .outcome import run
from .semantics import rules_for

pytestmark = pytest.mark.quick


def verdict(stock, ours, *args, rules=None, gradients=False):
    call = Call(stock, args)
    theirs, mine = (run(Call(each, args).copy(), gradients=gradients) for each in (stock, ours))
    return difference(call, mine, theirs, rules or Rules())


def values(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(dtype)


def running_sum(x):
    return sum(x.unbind(-1))


def negate_and_spill(x):
    x.as_strided((2,), (1,))[1] = 5
    return x.neg_()


WRONG = {
    "slightly off": (torch.exp, lambda x: x.exp() * (1 + 1e-5), values(99)),
    "another formula": (F.gelu, lambda x: F.gelu(x, approximate="tanh"), values(99)),
    "fp64 through fp32": (torch.sin, lambda x: x.float().sin().double(), values(99, dtype=torch.float64)),
    "half accumulator": (lambda x: x.sum(-1), running_sum, values(8, 500, dtype=torch.bfloat16)),
    "last term lost": (torch.sum, lambda x: x[:-1].sum(), values(5000)),
    "ties away from zero": (torch.round, lambda x: (x + 0.5).floor(), torch.tensor([0.5, 1.5, 2.5])),
    "NaN dropped": (torch.amax, lambda x: x.nan_to_num(0).amax(), torch.tensor([1, math.nan])),
    "infinity made finite": (torch.exp, lambda x: x.exp().nan_to_num(), torch.tensor([200.0])),
    "integer off by one": (torch.abs, lambda x: x.abs() + 1, torch.tensor([2**60])),
    "dtype": (torch.neg, lambda x: -x.double(), values(3)),
    "shape": (torch.neg, lambda x: -x[None], values(3)),
    "strides": (torch.neg, lambda x: -x.contiguous(), values(3, 4).t()),
    "argument changed": (torch.neg, lambda x: x.neg_().clone(), values(3)),
    "result is a view": (torch.clone, lambda x: x[:], values(3)),
    "gap overwritten": (torch.neg_, negate_and_spill, values(8)[::2]),
    "no error": (lambda x: x // 0, torch.clone, torch.tensor([1])),
    "another error": (lambda x: x.sum(3), lambda x: x.sum(4), values(3)),
}


@pytest.mark.parametrize("name", WRONG)
def test_notices(name):
    assert verdict(*WRONG[name])


def test_notices_the_sign_of_zero():
    assert verdict(torch.neg, lambda x: 0 - x, torch.zeros(1), rules=Rules(zero_signs=True))


def test_notices_lost_precision_in_one_small_element():
    x = torch.tensor([1e-20, 1, 2])
    assert verdict(torch.log1p, lambda x: (1 + x).log(), x, rules=Rules(elementwise=True))


def test_notices_a_wrong_gradient():
    x = values(5).requires_grad_()
    assert "gradient" in verdict(lambda x: x * x, lambda x: x * x.detach(), x, gradients=True)


def test_accepts_another_order_of_summation():
    x = values(50, 300)
    assert verdict(lambda x: x.sum(-1), running_sum, x - x.mean(-1, keepdim=True)) is None


@pytest.mark.parametrize(
    ("indices", "is_right"), [([0, 2], True), ([2, 0], True), ([0, 0], False), ([0, 1], False)]
)
def test_ties_may_be_broken_either_way(indices, is_right):
    call = Call(overload("topk.default"), (), {"self": torch.tensor([5.0, 1.0, 5.0]), "k": 2})
    ours = run(call.copy())
    ours.result = (ours.result[0], torch.tensor(indices))
    assert (difference(call, ours, run(call.copy()), rules_for(call)) is None) == is_right
