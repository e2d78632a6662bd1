from collections import Counter

import pytest
import torch

import gems
from gems.backends.selection import selected_backend
from gems.dispatch.choice import BY_DEFAULT, KEEPS_SEEDS, NO_KERNEL, NOT_ENABLED, NOT_SELECTED
from gems.dispatch.planning import STOCK_IS_FASTER
from gems.tools import coverage


def counted(function, only):
    with gems.use_gems(only=only, force=True), coverage.measure() as calls:
        function()
    return calls


@pytest.fixture
def x():
    return torch.arange(1.0, 13.0, device=gems.device()).reshape(3, 4)


@pytest.mark.quick
def test_an_op_that_was_never_registered_counts_against_gems(x):
    calls = counted(lambda: (x + x + x).exp(), only=["add"])
    assert calls.served == {"add.Tensor": 2}
    assert calls.stock == {("exp.default", NOT_SELECTED): 1}
    assert calls.summary() == "gems served 2 of 3 calls (66.6%)"


def test_each_cause_of_a_stock_call_is_told_apart(x, rules_that_serve_nothing):
    def program():
        return x * x, x.exp(), x.clone().uniform_(), torch.linalg.svdvals(x), x.cfloat().neg()

    with gems.use_gems(only=["mul", "uniform", "neg"], force="neg"):
        with gems.use_gems(only="exp", force=True):
            pass
        with coverage.measure() as calls:
            program()
    reasons = {name.partition(".")[0]: reason for name, reason in calls.stock}
    expected = {"mul": BY_DEFAULT, "exp": NOT_SELECTED, "uniform_": KEEPS_SEEDS, "_linalg_svd": NO_KERNEL}
    assert expected.items() <= reasons.items()
    parts = calls.report().split("\n\n")
    for name, cause in (expected | {"neg": "declined"}).items():
        [part] = (part for part in parts if f"  {name}." in part)
        assert cause in part.splitlines()[0]
    with coverage.measure() as calls:
        x * x
    assert calls.stock == {("mul.Tensor", NOT_ENABLED): 1}


def test_a_missing_kernel_is_not_blamed_on_the_rules_for_its_inner_calls(x):
    with torch.library._scoped_library("foreign", "DEF") as library:
        key = selected_backend().dispatch_key
        library.impl(library.define("op(Tensor x) -> Tensor"), lambda x: x.cfloat().neg(), key)
        with gems.record() as recorded:
            calls = counted(lambda: torch.ops.foreign.op(x), only="neg")
    assert recorded.fallbacks and calls.stock == {("foreign.op.default", NO_KERNEL): 1}


def test_a_size_that_the_rules_decline_is_left_by_default():
    report = coverage.Coverage(stock=Counter({("mm.default", STOCK_IS_FASTER): 3})).report()
    assert BY_DEFAULT in report and "declined" not in report


def test_views_allocations_and_item_are_set_aside(x):
    def no_work():
        torch.empty_like(x.T[1:].unsqueeze(0).detach()).resize_(2)
        return x.reshape(-1).split(2)[0][0].item()

    assert counted(no_work, only=["add"]).total == 0


def test_a_fallback_keeps_its_reason(x):
    z = x.to(torch.complex64)
    calls = counted(lambda: z + z, only=["add"])
    [(name, reason)] = calls.stock
    assert name == "add.Tensor" and "complex" in reason and not calls.served


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
def test_a_composite_counts_as_the_calls_that_it_makes(x, context):
    with context():
        calls = counted(lambda: x.T.reshape(-1), only=["copy_"])
        assert (calls.served, calls.stock) == ({"copy_.default": 1}, {})
        calls = counted(lambda: x.masked_fill(x > 2, 0.0), only=["copy_"])
    assert calls.served == {"copy_.default": 1}
    assert {name for name, _ in calls.stock} == {"gt.Scalar", "masked_fill_.Scalar"}


def test_a_stock_kernel_earns_nothing_for_its_inner_calls(x):
    bias = x[0, :3].clone()
    with gems.record() as recorded:
        calls = counted(lambda: torch.addmm(bias, x, x.T), only=["copy_"])
    assert recorded.handled or gems.device().type != "cpu"
    assert (calls.served, calls.stock) == ({}, {("addmm.default", NOT_SELECTED): 1})


def test_a_composite_that_computes_by_itself_counts_against_gems():
    images, weight = torch.ones(2, 8, 32, 32).mT, torch.ones(8, 8, 3, 3)
    calls = counted(lambda: torch.conv2d(images.to(gems.device()), weight.to(gems.device())), only=["copy_"])
    assert sum(count for (name, _), count in calls.stock.items() if "conv" in name) == 1


def test_the_backward_pass_is_counted(x):
    y, ones = x.requires_grad_().sin(), torch.ones_like(x)
    assert counted(lambda: y.backward(ones), only=["mul"]).served == {"mul.Tensor": 1}


def test_counting_changes_no_result(x):
    def compute():
        return [x % 5, x.long() & 3, 2 - x, x.half().fmod(0.3), torch.stack([x, x]), torch.zeros_like(x) // 2]

    with coverage.measure():
        actual = compute()
    torch.testing.assert_close(actual, compute(), rtol=0, atol=0)


def test_only_every_call_is_a_hundred_percent():
    assert "(99.9%)" in coverage.Coverage(Counter(a=99_999), Counter({("b", "why"): 1})).summary()
    assert coverage.Coverage().share == 0
