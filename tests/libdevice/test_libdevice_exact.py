"""The exact functions of floats are right to the last bit."""

import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import triton

from . import exact
from .harness import FLOATS, assert_identical, round_exactly, run

MODES = ("rn", "rz", "rd", "ru")
C_FLOATS = {"float": np.float32, "double": np.float64}
C_INTEGERS = {"int": np.int32, "uint": np.uint32, "ll": np.int64, "ull": np.uint64}
each_float = pytest.mark.parametrize("dtype", FLOATS.values())


def check(references, operands, result=None):
    for (name, reference), actual in zip(
        references.items(), run(list(references), operands, result), strict=True
    ):
        assert_identical(actual, exact.each(reference, operands), operands, name)


@each_float
@pytest.mark.parametrize("name", exact.ARITHMETIC)
def test_arithmetic_in_every_rounding_mode(name, dtype):
    operands = exact.operands_for(dtype, exact.ARITHMETIC[name][0], count=100)
    # The nearest mode comes last, to show that the others leave nothing switched.
    check({f"{name}_{mode}": partial(exact.arithmetic, name, mode) for mode in MODES[::-1]}, operands)


@pytest.mark.quick
@each_float
@pytest.mark.parametrize("arity", exact.OTHERS)
def test_functions_that_c_defines(arity, dtype):
    check(exact.OTHERS[arity], exact.operands_for(dtype, arity))


@each_float
def test_scaling_by_a_power_of_two(dtype):
    check({"ldexp": exact.ldexp, "scalbn": exact.ldexp}, exact.ldexp_operands(dtype), dtype)


def to_integer(rounder, integer, x):
    info = np.iinfo(integer)
    if np.isnan(x):
        value = 0 if info.bits == 8 * x.itemsize == 32 else 1 << (info.bits - 1)
    else:
        value = min(max(int(rounder(x)) if np.isfinite(x) else float(x), info.min), info.max)
    return (value + (1 << (info.bits - 1))) % (1 << info.bits) - (1 << (info.bits - 1))


@pytest.mark.parametrize("source", C_FLOATS)
@pytest.mark.parametrize("target", C_INTEGERS)
def test_conversions_to_integers_saturate(source, target):
    rounders = zip(MODES, (np.rint, np.trunc, np.floor, np.ceil), strict=True)
    references = {
        f"{source}2{target}_{mode}": partial(to_integer, f, C_INTEGERS[target]) for mode, f in rounders
    }
    if target == "ll":
        references["llrint"] = partial(to_integer, np.rint, np.int64)
        references["llround"] = partial(to_integer, exact.OTHERS[1]["round"], np.int64)
    check(references, exact.operands_for(C_FLOATS[source], 1), np.int64)


def to_float(dtype, mode, x):
    return round_exactly(Fraction(x.item()), dtype, mode) if x and np.isfinite(x) else x


@pytest.mark.parametrize("source", C_INTEGERS)
@pytest.mark.parametrize("target", C_FLOATS)
def test_conversions_from_integers(source, target):
    integer, random = C_INTEGERS[source], np.random.default_rng(0)
    info = np.iinfo(integer)
    x = random.integers(info.min, info.max, 400, integer) >> random.integers(0, 12, 400, integer)
    x[:5] = 0, 1, info.min, info.max, (1 << 24) + 1
    modes = ["rn"] if (info.bits, target) == (32, "double") else MODES
    check(
        {f"{source}2{target}_{m}": partial(to_float, C_FLOATS[target], m) for m in modes},
        [x],
        C_FLOATS[target],
    )


def test_double_to_float():
    references = {f"double2float_{mode}": partial(to_float, np.float32, mode) for mode in MODES}
    (narrow,) = exact.operands_for(np.float32, 1)
    with np.errstate(invalid="ignore"):
        near_ties = narrow.astype(np.float64) * (1 + 2.0**-24)
    check(references, [np.concatenate([near_ties, *exact.operands_for(np.float64, 1)])], np.float32)


@each_float
def test_classification(dtype):
    def ilogb(x):
        return 2**31 - 1 if np.isinf(x) else math.frexp(x)[1] - 1 if abs(x) > 0 else -(2**31)

    is_finite = "finitef" if dtype is np.float32 else "isfinited"
    check({"ilogb": ilogb, is_finite: np.isfinite}, exact.operands_for(dtype, 1), np.int32)


def test_functions_of_fp32_alone():
    references = {
        "saturatef": lambda x: min(x, 1) if x > 0 else 0,
        "rsqrt_rn": lambda x: 1 / np.sqrt(np.longdouble(x)),
    }
    check(references, exact.operands_for(np.float32, 1))
    check({"fast_dividef": partial(exact.arithmetic, "div", "rn")}, exact.operands_for(np.float32, 2))


def test_rsqrt_rn_for_every_mantissa(mode):
    x = np.arange(0x3F800000, 0x40800000, 1 if mode == "full" else 61, dtype=np.int32).view(np.float32)
    expected = (1 / np.sqrt(x.astype(np.longdouble))).astype(np.float32)
    np.testing.assert_array_equal(run(["rsqrt_rn"], [x])[0], expected)


def test_reciprocal_of_the_high_word():
    def high(x):
        return (x.view(np.int64) >> 32 << 32).view(np.float64)

    check({"rcp64h": lambda x: high(1 / high(x))}, exact.operands_for(np.float64, 1))


@pytest.mark.parametrize(
    ("name", "operands", "message"),
    [
        ("float2int_rn", [np.float64([1])], r"takes \(fp32\), not \(fp64\)"),
        ("atan2", [np.float32([1])], "takes 2 operands, not 1"),
    ],
)
def test_wrong_operands_are_refused(name, operands, message):
    with pytest.raises(triton.CompilationError, match=message):
        run([name], operands)
