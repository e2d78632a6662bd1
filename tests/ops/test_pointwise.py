"""Corners of pointwise ops that torch's own samples miss."""

import math
import operator

import pytest
import torch
import torch.nn.functional as F

import gems
from tests.support import DEVICE, check, check_raises, make, tensor

HALVES = [torch.float16, torch.bfloat16]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-40, 3e38, math.inf, -math.inf, math.nan]
ALONE = {"elementwise": True}
on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="torch defines this by device")


def pairs(values, dtype=None):
    values = tensor(values, dtype)
    return values.repeat_interleave(len(values)), values.repeat(len(values))


@pytest.mark.quick
def test_a_column_broadcasts_along_rows():
    check(torch.mul, make(8, 16), make(8, 1), served="mul.Tensor", exact=True)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ["add", "mul", "div", "remainder", "gt"])
def test_a_number_is_rounded_to_a_half_type_where_torch_rounds_it(name, dtype):
    x = make(512, dtype=dtype)
    x[0] = 0.3
    served = f"{name}.Scalar" if name in ("remainder", "gt") else f"{name}.Tensor"
    check(getattr(torch, name), x, 0.3, served=served, exact=DEVICE.type == "cpu")


@pytest.mark.parametrize(
    ("x", "y"), [(torch.int64, torch.float16), (torch.uint8, torch.int8), (torch.bool, torch.float64)]
)
def test_where_promotes_its_operands(x, y):
    check(torch.where, make(9, dtype=torch.bool), make(9, dtype=x), make(9, dtype=y), served="where.self")


def test_where_takes_numbers_and_cpu_scalars():
    mask, x = make(5, 9, dtype=torch.bool), make(9, dtype=torch.bfloat16)
    spare = ["scalar_tensor.default", "fill_.Scalar"]
    check(torch.where, mask, x, torch.tensor(0.1, dtype=torch.float64), served="where.self", exact=True)
    check(torch.where, mask, 2, x, served="where.self", exact=True, fallbacks=spare)
    check(torch.where, torch.tensor(False), x, x.flip(0), served="where.self", exact=True)


@pytest.mark.quick
@pytest.mark.parametrize("shapes", [[(100_003,)] * 3, [(70, 1030), (3, 70, 1030), ()]])
def test_where_with_runs_of_true_and_false(shapes):
    mask = make(*shapes[0], dtype=torch.bool)
    mask.view(-1)[:20_000], mask.view(-1)[20_001:60_000] = True, False
    check(torch.where, mask, make(*shapes[1]), make(*shapes[2]), served="where.self", exact=True)


def test_masked_fill_refuses_a_value_that_does_not_fit():
    x, mask = make(4, dtype=torch.float16), make(4, dtype=torch.bool)
    check(torch.masked_fill, x, mask, tensor(-3.3), served="masked_fill.Tensor", exact=True)
    check_raises(torch.masked_fill, x, mask, -1e9)
    check_raises(torch.masked_fill, x, mask, tensor(-1e9))


def test_fp64_parameters_keep_every_digit():
    x = torch.cat([make(50, dtype=torch.float64), tensor(SPECIAL, torch.float64)])
    check(torch.clamp, x, -0.1, 1 / 3, served="clamp.default", exact=True)
    check(torch.nan_to_num, x, 0.1, None, -1e300, served="nan_to_num.default", exact=True)
    check(torch.remainder, x[:50], 0.1, served="remainder.Scalar", exact=True)
    check(torch.angle, x, served="angle.default", exact=True)


def test_int64_bounds_keep_every_digit():
    check(torch.clamp, tensor([2**62, 2**62 + 3]), 2**62 + 1, 2**62 + 2, served="clamp.default")


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(approximate, dtype):
    served = ["gelu.default", "gelu_backward.default"]
    check(F.gelu, make(999, dtype=dtype), approximate=approximate, served=served, grad=True)


def test_gelu_in_fp32_is_accurate_over_its_whole_range():
    x = torch.linspace(-16, 16, 200_001, device=DEVICE)
    wide = x.double()
    with gems.use_gems(force=True), gems.record() as calls:
        value, slope = F.gelu(x), torch.ops.aten.gelu_backward(torch.ones_like(x), x)
    assert calls.handled["gelu.default"] and calls.handled["gelu_backward.default"]
    assert ((value - F.gelu(wide)).abs() <= 2.4e-7 * wide.abs()).all()
    assert (slope - torch.ops.aten.gelu_backward(torch.ones_like(wide), wide)).abs().max() <= 2.4e-7


def test_silu_of_extremes():
    check(F.silu, tensor([*SPECIAL, -100.0, 100.0]), served="silu.default", rules=ALONE)


@on_cpu
@pytest.mark.quick
@pytest.mark.parametrize("name", ["floor_divide_", "remainder_", "fmod_"])
def test_integer_division_by_zero_raises(name):
    for divisor in (tensor([1, 0, 2]), 0):
        error = check_raises(getattr(torch.Tensor, name), tensor([4, 5, 6]), divisor)
        assert "ZeroDivisionError" in str(error)


@on_cpu
def test_nothing_is_written_before_a_zero_divisor_is_found():
    x, y = torch.full((40_000,), 1000), torch.full((40_000,), 10)
    y[0] = 0  # Where torch's own kernel stops too.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with gems.use_gems(force=True), pytest.raises(RuntimeError, match="ZeroDivisionError"):
            x.div_(y, rounding_mode="trunc")
    finally:
        torch.set_num_threads(threads)
    assert x.unique().tolist() == [1000]


@pytest.mark.parametrize("mode", ["trunc", "floor"])
def test_division_rounds_with_every_sign(mode):
    for dtype in (torch.int64, torch.float32):
        x, y = pairs([7, -7, 2, -2, 6, 2**40 + 1], dtype)
        check(torch.div, x, y, rounding_mode=mode, served="div.Tensor_mode", exact=True)
    if DEVICE.type == "cpu":
        check(torch.div, -7, 2, rounding_mode=mode, served="div.Tensor_mode")


@pytest.mark.parametrize(("name", "exact"), [("fmod", math.fmod), ("remainder", operator.mod)])
def test_a_remainder_of_a_quotient_that_overflows(name, exact):
    x, y = pairs([1.7e308, -20.0, 0.3, -3e-308], torch.float64)
    with gems.use_gems(force=True), gems.record() as calls:
        ours = getattr(torch, name)(x, y)
    assert calls.handled == {f"{name}.Tensor": 1}
    assert ours.tolist() == list(map(exact, x.tolist(), y.tolist()))


def test_the_least_integer_divided_by_minus_one_wraps():
    least = tensor([-(2**63)])
    with gems.use_gems(force=True), gems.record() as calls:
        quotient = least // tensor([-1])
    assert calls.handled["floor_divide.default"] and quotient.item() == -(2**63)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7])
def test_powers_to_a_number(exponent):
    check(torch.pow, tensor(SPECIAL), exponent, served="pow.Tensor_Scalar", rules=ALONE)


def test_integer_powers():
    check(torch.pow, *pairs([0, 1, -1, 2, -3, 5, 41, 64]), served="pow.Tensor_Tensor")
    check_raises(torch.pow, tensor([2]), -1)


@pytest.mark.parametrize("name", ["bitwise_left_shift", "bitwise_right_shift", "gcd", "lcm"])
def test_narrow_integers(name):
    x, y = pairs([0, 1, -1, 6, 7, 8, 100, -90, 127], torch.int8)
    check(getattr(torch, name), x, y, served=f"{name}.{'Tensor' if 'shift' in name else 'default'}")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_parts_of_special_values(dtype):
    check(torch.nextafter, *pairs(SPECIAL, dtype), served="nextafter.default", exact=True)
    x = tensor([*SPECIAL, 5e-324, 0.3], dtype)
    check(torch.frexp, x, served="frexp.Tensor", exact=True)


def test_composites_run_on_gems():
    x, y = pairs(SPECIAL)
    check(torch.isfinite, x, served=["abs.default", "ne.Scalar"])
    check(torch.isclose, x, y, equal_nan=True, served="le.Tensor")


def test_polar_is_complex_and_differentiable():
    def parts(radius, angle):
        return torch.view_as_real(torch.polar(radius, angle))

    check(parts, make(4, 1, 6).permute(2, 1, 0), make(5, 1), served="polar.default")
    radius = make(3, low=1).requires_grad_()
    with gems.use_gems(force=True):
        torch.polar(radius, torch.zeros_like(radius)).real.sum().backward()
    torch.testing.assert_close(radius.grad, torch.ones_like(radius))
