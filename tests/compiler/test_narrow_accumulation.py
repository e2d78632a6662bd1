"""Sums and scans of 16-bit floats do not stall. A tree of additions gives sums of equal values exactly."""

import pytest
import torch
import triton
import triton.language as tl

from .sources import check, normal

pytestmark = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


@triton.jit
def add_in_fp32(a, b):
    return (a.to(tl.float32) + b.to(tl.float32)).to(a.dtype)


@triton.jit
def add_unless_negative(a, b):
    if b < 0:
        return a
    return a + b


@triton.jit
def add_magnitudes(a, b):
    return a + (b.to(tl.int16, bitcast=True) & 0x7FFF).to(b.dtype, bitcast=True)


@triton.jit
def add_and_count(a, count_a, b, count_b):
    return a + b, count_a + count_b


@triton.jit
def mean_and_weight(mean_a, weight_a, mean_b, weight_b):
    weight = weight_a + weight_b
    return mean_a + (mean_b - mean_a) * (weight_b / weight).to(weight.dtype), weight


@triton.jit
def add_up_to_a_limit(a, b):
    return tl.minimum(a + b, 3072.0).to(a.dtype)


@pytest.mark.parametrize(("shape", "axis"), [((4096, 16), 0), ((2, 1 << 17), 1), ((2, 4096, 2), 1)], ids=str)
def test_sums_and_scans(dtype, shape, axis):
    x = torch.full(shape, 0.25, dtype=dtype)
    running = x.double().cumsum(axis).to(dtype)
    cases = {
        f"tl.sum(x, {axis})": running.select(axis, -1),
        f"tl.cumsum(x, {axis})": running,
        f"tl.cumsum(x, {axis}, reverse=True)": running.flip(axis),
    }
    check(cases, x=x)


def test_the_longest_column(dtype):
    x = torch.full((1 << 19, 2), 0.0999, dtype=dtype)
    check({"tl.sum(x, 0)": x[0].double().mul(1 << 19).to(dtype)}, x=x)


@pytest.mark.parametrize("combiner", [add_in_fp32, add_unless_negative], ids=lambda each: each.__name__)
def test_other_ways_to_add(dtype, combiner):
    x = torch.ones(4096, 4, dtype=dtype)
    running = x.double().cumsum(0).to(dtype)
    check({"tl.reduce(x, 0, f)": running[-1], "tl.associative_scan(x, 0, f)": running}, x=x, f=combiner)


def test_combiners_with_bits_constants_and_several_operands(dtype):
    x, steps = torch.ones(4096, 4, dtype=dtype), (torch.arange(4096) // 2048).to(dtype)[:, None].repeat(1, 4)
    cases = {
        "tl.reduce(x, 0, add_magnitudes)": x[0] * 4096,
        "tl.reduce(x, 0, add_up_to_a_limit)": x[0] * 3072,
        "tl.reduce((x, x.to(tl.int32)), 0, add_and_count)[0]": x[0] * 4096,
        "tl.reduce((x, x.to(tl.int32)), 0, add_and_count)[1]": x[0].int() * 4096,
        "tl.reduce((steps, x), 0, mean_and_weight)[0]": x[0] / 2,
    }
    combiners = (add_magnitudes, add_up_to_a_limit, add_and_count, mean_and_weight)
    check(cases, x=x, steps=steps, **{each.__name__: each for each in combiners})


def test_products(dtype):
    x = (1 + normal(512, 4) / 64).to(dtype)
    check({"tl.cumprod(x, 0)": x.double().cumprod(0).to(dtype)}, x=x, tolerance=torch.finfo(dtype).eps / 2)


def test_the_accumulator_of_a_dot(dtype):
    a = torch.ones(2, 8192, dtype=dtype)
    result = "tl.float16" if dtype == torch.float16 else "tl.float32"  # Triton allows no bf16 accumulator.
    check({f"tl.dot(a, tl.trans(a), out_dtype={result})": torch.full((2, 2), 8192.0)}, a=a)
