"""Calls that gems cannot serve exactly give torch's result or torch's error."""

import functools
import gc
import weakref

import pytest
import torch

import gems
from gems.compiler.loading import Kernel
from gems.dispatch import entry, failures
from gems.plan import builder
from gems.templates import elementwise
from tests.support import DEVICE, check, check_raises, make

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("either_entry")]


def reasons(function, overload):
    """Why `overload` fell back, given that the result is stock's."""
    expected = function()
    with gems.use_gems(force=True), gems.record() as calls:
        actual = function()
    torch.testing.assert_close(actual, expected)
    return [reason for name, reason in calls.fallbacks if name == overload]


class Tagged(torch.Tensor):
    pass


def test_unsupported_dtypes():
    x = make(5)
    assert reasons(lambda: x.to(torch.complex64) + 2, "add.Tensor") == ["dtype complex64"]
    assert reasons(lambda: x * 1j, "mul.Tensor") == ["dtype complex"]


def test_a_number_keeps_its_place_in_promotion_when_it_falls_back():
    x = make(5, dtype=torch.uint8)
    assert reasons(lambda: x + 300, "add.Tensor") == ["number out of range"]


def test_subclass(either_entry):
    """Its `__torch_function__` has run by then. Only Python, which would call it again, minds the class."""
    x = make(5).as_subclass(Tagged)
    assert reasons(lambda: x + x, "add.Tensor") == ([] if either_entry == "native" else ["tensor subclass"])


def test_negative_view_after_a_plain_tensor_of_the_same_layout():
    x = make(5)
    assert reasons(x.clone, "clone.default") == []
    assert reasons(x._neg_view().clone, "clone.default") == ["negative view or zero tensor"]


def test_overlapping_output():
    check_raises(lambda x: x[1:].add_(x[:-1]), make(9))
    check_raises(lambda x: x.expand(3, 9).add_(1), make(9))
    check(lambda x: x.mul_(x), make(9), served="mul_.Tensor")
    check(lambda x: x[:4].add_(x[4:8]), make(9), served="add_.Tensor")


def test_out_is_resized_only_when_empty():
    check(lambda x, out: torch.add(x, x, out=out), make(3, 4).t(), make(0), served="add.out")
    x, out = make(3), make(5)
    with gems.use_gems(force=True), pytest.warns(UserWarning, match="resized"):
        torch.add(x, x, out=out)
    assert torch.equal(out, x + x)


def test_an_empty_out_that_is_also_an_input():
    check_raises(lambda empty, x: torch.cat([empty, x], out=empty), make(0), make(4))


def test_a_list_of_inference_tensors_outside_inference_mode():
    x = torch.inference_mode()(make)(5)
    with gems.use_gems(force=True), pytest.raises(RuntimeError, match="update to inference tensor"):
        torch._foreach_add_([x], 1)


def test_freed_storage():
    x, weight = make(4, 4), make(4, 4)
    with gems.use_gems(force=True), pytest.raises(RuntimeError, match="data is not allocated"):
        x @ weight
        weight.untyped_storage().resize_(0)
        x @ weight


def test_a_gradient_of_another_dtype():
    backward = functools.partial(torch.ops.aten.gelu_backward, make(5).double(), make(5), approximate="tanh")
    assert reasons(backward, "gelu_backward.default") == ["invalid argument"]


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*deprecated", "error::torch.jit.TracerWarning")
def test_ops_that_the_jit_tracer_stays_on_for(either_entry):
    x = make(3, 4)

    def traced():
        return torch.jit.trace(lambda x: torch.empty_like(x).copy_(x), x, check_trace=False)(x)

    assert reasons(traced, "copy_.default") == ([] if either_entry == "native" else ["tracing"])


def test_plans_follow_the_default_dtype():
    x = make(5, dtype=torch.int64)
    try:
        for dtype in (torch.float64, torch.float32):
            torch.set_default_dtype(dtype)
            assert check(torch.mul, x, 0.5, served="mul.Tensor").dtype == dtype
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.fixture
def no_compiler(monkeypatch):
    def fail(*arguments):
        raise RuntimeError("no compiler today")

    monkeypatch.setattr(builder.launcher_of(gems.backends.selection.selected_backend()), "load", fail)
    monkeypatch.setattr(failures, "_warned", set())
    entry.forget_plans()
    yield
    entry.forget_plans()


def test_a_kernel_that_fails_to_build_falls_back_with_one_warning(no_compiler):
    x = make(11)
    with pytest.warns(gems.KernelWarning, match="no compiler today") as warned:
        assert reasons(lambda: (x * x, x[1:] * x[1:]), "mul.Tensor") == ["kernel failed to compile"]
    assert len(warned) == 1


def test_a_planners_bug_is_called_one(no_compiler, monkeypatch):
    x = make(11)
    monkeypatch.setattr(elementwise, "_arrange", lambda *_: [][0])
    with pytest.warns(gems.KernelWarning, match="a bug in its planner: IndexError") as warned:
        assert reasons(lambda: x * x, "mul.Tensor") == ["planner failed"]
    assert [each.filename for each in warned] == [__file__]


def test_a_mistaken_device_does_not_spoil_a_fused_ops_later_calls():
    x, weight = torch.ones(4, 21), torch.full((21,), 3.0)
    for _ in range(2):
        with pytest.raises(ValueError, match="several devices"):
            gems.fused.rms_norm(x, weight.to("meta"))
        with gems.record() as calls:
            torch.testing.assert_close(gems.fused.rms_norm(x, weight, 0.0), x * 3)
        assert calls.handled == {"gems.rms_norm": 1}


def test_so_does_attention_that_was_led_to_the_fused_op(no_compiler):
    # Two dimensions, since from 2.14 on torch itself gives three to its flash back end.
    attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, *make(3, 5, 8, high=1))
    with pytest.warns(gems.KernelWarning, match="no compiler today"):
        assert reasons(attend, "gems.attention") == ["kernel failed to compile"]


def test_a_launch_that_fails_raises_and_spoils_no_later_call(monkeypatch):
    x, header_words = torch.ones(9), Kernel.header_words

    def with_endless_scratch(*arguments):
        address, name, _, *rest = header_words(*arguments)
        return [address, name, 1 << 60, *rest]

    with gems.use_gems("neg.default", force=True, devices="cpu"), gems.record() as calls:
        with monkeypatch.context() as patch, pytest.raises(MemoryError, match="scratch memory"):
            patch.setattr(Kernel, "header_words", with_endless_scratch)
            entry.forget_plans()
            x.neg()
        entry.forget_plans()
        assert x.neg().tolist() == [-1] * 9
    assert (calls.handled, calls.fallbacks) == ({"neg.default": 1}, {})


def test_a_plan_keeps_no_tensor_alive():
    x = torch.ones(13, 3, device=DEVICE)
    with gems.use_gems(force=True), gems.record() as calls:
        tensors = [weakref.ref(x), weakref.ref(x + 2)]
        del x
        gc.collect()
    assert calls.handled["add.Tensor"] == 1
    assert [tensor() for tensor in tensors] == [None, None]


def test_autocast_and_autograd():
    def product(x, weight):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            return x @ weight

    x, weight = make(8, 8, low=-4, high=4).round(), make(8, 8, low=-4, high=4).round()
    assert check(product, x, weight, served="mm.default", exact=True).dtype == torch.bfloat16
    check(product, x, weight, served="mm.default", grad=True)
