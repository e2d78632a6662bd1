"""Arithmetic and conversions in every dtype."""

import math

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from .sources import assert_equal, check, normal

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]


def in_triton(dtype):
    return f"tl.{str(dtype).removeprefix('torch.')}"


def with_specials(dtype, seed):
    x = normal(64, dtype=dtype, seed=seed) * 8
    limits = torch.finfo(dtype)
    specials = [0.0, -0.0, math.inf, -math.inf, math.nan, limits.max, limits.tiny / 4]
    x[seed : seed + len(specials)] = torch.tensor(specials, dtype=dtype)
    return x


def whole_range(name, seed):
    limits = np.iinfo(name)
    x = np.random.default_rng(seed).integers(limits.min, limits.max, 64, dtype=name, endpoint=True)
    x[:32] >>= limits.bits - 5
    x[seed : seed + 2] = limits.min, limits.max
    return x


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_arithmetic(dtype):
    x, y = with_specials(dtype, 0), with_specials(dtype, 2)
    cases = {
        "x + y": x + y, "x - y": x - y, "x * y": x * y, "x / y": x / y, "-x": -x, "tl.abs(x)": x.abs(),
        "x * 0.5 + 3": x * 0.5 + 3, "x < y": x < y, "x >= y": x >= y, "x == y": x == y, "x != y": x != y,
        "tl.maximum(x, y)": torch.fmax(x, y), "tl.where(x > 0, x, y)": torch.where(x > 0, x, y),
        "tl.minimum(x, y, tl.PropagateNan.ALL)": torch.minimum(x, y),
        "tl.clamp(x, -1, 2, tl.PropagateNan.ALL)": x.clamp(-1, 2),
    }  # fmt: skip
    check(cases, x=x, y=y)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
def test_maths(dtype, tolerance):
    x, y = with_specials(dtype, 0), normal(64, dtype=dtype)
    names = "exp exp2 log log2 sin cos erf sqrt rsqrt floor ceil sigmoid".split()
    cases = {f"tl.{name}(x)": getattr(torch, name)(x) for name in names}
    cases |= {"tl.fma(y, y, y)": y * y + y, "(y * 9) % 2": (y * 9).fmod(2)}
    check(cases, x=x, y=y, tolerance=tolerance)


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_arithmetic(name):
    x, y = whole_range(name, 0), whole_range(name, 5)
    y[(y == 0) | (y == -1)] = 3
    count = np.arange(64).astype(name) % np.iinfo(name).bits
    remainder = np.fmod(x, y)
    cases = {
        "x + y": x + y, "x - y": x - y, "x * y": x * y, "x // y": (x - remainder) // y, "x % y": remainder,
        "x % 7": np.fmod(x, 7), "x & y": x & y, "x | y": x | y, "x ^ y": x ^ y,
        "x << count": x << count, "x >> count": x >> count, "x < y": x < y, "x >= y": x >= y,
        "tl.maximum(x, y)": np.maximum(x, y), "tl.minimum(x, y)": np.minimum(x, y), "tl.abs(x)": np.abs(x),
        "tl.max(x)": x.max(), "tl.min(x)": x.min(), "tl.sum(x)": x.sum(dtype=name),
    }  # fmt: skip
    for other in ("int8", "uint16", "int32", "uint64", "float32", "float64"):
        cases[f"x.to(tl.{other})"] = x.astype(other)
    tensors = {key: torch.from_numpy(np.asarray(value)) for key, value in cases.items()}
    check(tensors, x=torch.from_numpy(x), y=torch.from_numpy(y), count=torch.from_numpy(count))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_division_never_traps(dtype):
    lowest = torch.iinfo(dtype).min
    x, y = torch.tensor([lowest, 7, lowest, 9], dtype=dtype), torch.tensor([-1, 0, 0, 2], dtype=dtype)
    quotient, remainder = torch.tensor([[lowest, 7, lowest, 4], [0, 0, 0, 1]], dtype=dtype)
    check({"x // y": quotient, "x % y": remainder, "tl.min(x) // tl.min(y)": x[0]}, x=x, y=y)


@pytest.mark.parametrize("name", ["uint32", "uint64"])
def test_umulhi(name):
    x, y = whole_range(name, 0), whole_range(name, 1)
    high = np.array([int(a) * int(b) >> np.iinfo(name).bits for a, b in zip(x, y, strict=True)], name)
    check({"tl.umulhi(x, y)": torch.from_numpy(high)}, x=torch.from_numpy(x), y=torch.from_numpy(y))


@pytest.mark.quick
def test_bool():
    x, y = normal(4, 16) > 0, normal(4, 16, seed=1) > 0
    cases = {
        "x & y": x & y, "x | y": x | y, "x ^ y": x ^ y, "~x": ~x, "x == y": x == y,
        "x.to(tl.float32)": x.float(), "x.to(tl.bfloat16)": x.bfloat16(), "x.to(tl.int64)": x.long(),
        "tl.max(x, 0)": x.any(0), "tl.min(x, 1)": x.all(1), "tl.sum(x)": x.sum(), "tl.trans(x)": x.T,
    }  # fmt: skip
    check(cases, x=x, y=y)


@pytest.mark.parametrize("dtype", FLOATS)
def test_conversions_from_floats(dtype):
    x, y = with_specials(dtype, 0), normal(64, dtype=dtype) * 20
    cases = {f"x.to({in_triton(other)})": x.to(other) for other in FLOATS} | {"x.to(tl.int1)": x.bool()}
    cases |= {f"y.to({in_triton(other)})": y.to(other) for other in (torch.int8, torch.int32, torch.int64)}
    cases |= {"tl.abs(y).to(tl.uint8)": y.abs().byte(), f"y.to(tl.int32).to({in_triton(dtype)})": y.trunc()}
    check(cases, x=x, y=y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, *FP8])
def test_narrow_floats_convert_exactly(dtype):
    bits = torch.arange(1 << 8 * dtype.itemsize).to(torch.int16 if dtype.itemsize == 2 else torch.int8)
    x = bits.view(dtype)
    finite = x.float().nan_to_num(0, 0, 0).sort().values
    ties = finite / 2 + torch.cat([finite[1:], finite[-1:]]) / 2
    y = torch.stack([finite, ties, ties.nextafter(finite), ties.nextafter(ties * 2)])
    y = y.clamp(finite[0], finite[-1])
    check({"x.to(tl.float32)": x.float(), "y.to(x.dtype)": y.to(dtype)}, x=x, y=y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_rounding_to_fp8_saturates(dtype):
    x = torch.tensor([math.inf, -math.inf, 65000, math.nan], dtype=dtype)
    names = {"float8e5": torch.float8_e5m2, "float8e4nv": torch.float8_e4m3fn}
    cases = {
        f"x.to(tl.{k})": x.float().clamp(torch.finfo(v).min, torch.finfo(v).max).to(v)
        for k, v in names.items()
    }
    e5m2 = x.to(torch.float8_e5m2)  # Only rounding saturates: an infinity that is there stays.
    cases |= {"tl.abs(e5m2)": e5m2.float().abs().to(e5m2.dtype), "e5m2.to(x.dtype)": e5m2.to(dtype)}
    check(cases, x=x, e5m2=e5m2)


def test_fp8e4b15():
    codes = torch.arange(256).to(torch.uint8)
    exponents, mantissas = codes >> 3 & 15, (codes & 7) / 8
    sizes = torch.where(exponents > 0, 1 + mantissas, 2 * mantissas) * 2.0 ** (exponents.int() - 15)
    values = torch.where(codes < 128, sizes, -sizes)
    x = torch.tensor([1.0625, 1.0624, -1.1875, 2, -math.inf, math.nan, 2**-18, 0.75])
    narrow = "codes.to(tl.float8e4b15, bitcast=True)"
    cases = {f"{narrow}.to({in_triton(dtype)})": values.to(dtype) for dtype in FLOATS}
    cases["x.to(tl.float8e4b15).to(tl.float32)"] = torch.tensor(
        [1.125, 1, -1.25, 1.75, -1.75, 1.75, 2**-17, 0.75]
    )
    column, row = f"{narrow}.reshape(256, 1)", "tl.full([1, 1], 0.5, tl.float16).to(tl.float8e4b15)"
    cases[f"tl.dot({column}, {row})"] = values[:, None] / 2
    check(cases, codes=codes, x=x)


def test_fp8e4b15_rounds_as_tritons_own_assembly_does():
    cuda = pytest.importorskip("triton.language.extra.cuda")

    @triton.jit
    def kernel(halves, ours, theirs, decoded):
        offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
        x = tl.load(halves + offsets)
        tl.store(ours + offsets, x)
        narrow = cuda.convert_custom_float8_sm80(x, tl.float8e4b15)
        tl.store(theirs + offsets, narrow)
        tl.store(decoded + offsets, cuda.convert_custom_float8_sm80(narrow, tl.float16) == narrow.to(x.dtype))

    halves = torch.arange(1 << 16).short().view(torch.float16)
    codes, agree = torch.zeros(2, 1 << 16, dtype=torch.uint8), torch.zeros(1 << 16, dtype=torch.bool)
    kernel[(256,)](halves, *(triton.reinterpret(row, tl.float8e4b15) for row in codes), agree)
    assert_equal(*codes)
    assert agree.all() and len(codes.unique()) == 254


def test_rounding_toward_zero():
    x = normal(256)
    truncated = (x.view(torch.int32) & ~0xFFFF).view(torch.float32).bfloat16()
    cases = {"x.to(tl.bfloat16, fp_downcast_rounding='rtz')": truncated}
    check(cases | {"x.to(tl.int32, bitcast=True)": x.view(torch.int32)}, x=x)


def test_scalar_arguments():
    @triton.jit
    def kernel(floats, integers, single, double: tl.float64, flag, narrow, wide, unsigned, absent):
        tl.store(floats, single)
        tl.store(floats + 1, double)
        tl.store(integers, flag)
        tl.store(integers + 1, narrow)
        tl.store(integers + 2, wide)
        tl.store(integers + 3, unsigned >> 1)
        tl.static_assert(absent is None)

    floats, integers = torch.zeros(2, dtype=torch.float64), torch.zeros(4, dtype=torch.int64)
    kernel[(1,)](floats, integers, 0.1, 0.1, True, -5, -(1 << 40), (1 << 63) + 2, None)
    assert floats.tolist() == [float(np.float32(0.1)), 0.1]
    assert integers.tolist() == [1, -5, -(1 << 40), (1 << 62) + 1]


def philox(counter, seed):
    words, keys, low = [counter, 0, 0, 0], [seed & 0xFFFFFFFF, seed >> 32], 0xFFFFFFFF
    for _ in range(10):
        a, b = 0xD2511F53 * words[0], 0xCD9E8D57 * words[2]
        words = [b >> 32 ^ words[1] ^ keys[0], b & low, a >> 32 ^ words[3] ^ keys[1], a & low]
        keys = [keys[0] + 0x9E3779B9 & low, keys[1] + 0xBB67AE85 & low]
    return words[0]


def test_random_numbers():
    @triton.jit
    def kernel(bits, uniform, gaussian, seed):
        offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(bits + offsets, tl.randint(seed, offsets).to(tl.uint32))
        tl.store(uniform + offsets, tl.rand(seed, offsets))
        tl.store(gaussian + offsets, tl.randn(seed, offsets))

    seed, bits, floats = (7 << 32) + 11, torch.zeros(16384, dtype=torch.int64), torch.zeros(2, 16384)
    kernel[(64,)](bits, uniform := floats[0].clone(), floats[1], seed)
    assert bits[:300].tolist() == [philox(counter, seed) for counter in range(300)]
    assert uniform.min() >= 0 and uniform.max() < 1
    moments = torch.stack([uniform.mean(), uniform.var(), floats[1].mean(), floats[1].var()])
    assert_equal(moments, torch.tensor([0.5, 1 / 12, 0, 1]), tolerance=0.02)
