"""Runs libdevice functions over arrays, and measures results against exact values."""

import linecache
import math
from fractions import Fraction

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

BLOCK = 16
FLOATS = {"fp32": np.float32, "fp64": np.float64}


def make_kernel(names, arity, library=libdevice):
    """A kernel that stores each function of the same operands in a row of its output."""
    pointers = [f"x{k}_ptr" for k in range(arity)]
    operands = ", ".join(f"tl.load({pointer} + i)" for pointer in pointers)
    lines = [
        f"def apply(out_ptr, {', '.join(pointers)}):\n",
        f"    i = tl.program_id(0) * {BLOCK} + tl.arange(0, {BLOCK})\n",
        f"    row = tl.num_programs(0) * {BLOCK}  # {library.__name__}\n",
        *(
            f"    tl.store(out_ptr + {k} * row + i, library.{name}({operands}))\n"
            for k, name in enumerate(names)
        ),
    ]
    source = "".join(lines)
    path = f"<kernel {hash(source)}>"
    linecache.cache[path] = (len(source), None, lines, path)
    scope = {"__name__": __name__, "tl": tl, "library": library}
    exec(compile(source, path, "exec"), scope)
    return triton.jit(scope["apply"])


def run(names, operands, result=None, library=libdevice, device="cpu", **options):
    """One row of results for each name."""
    count = len(operands[0])
    programs = triton.cdiv(count, BLOCK)
    padded = [torch.from_numpy(np.resize(x, programs * BLOCK)).to(device) for x in operands]
    out = torch.from_numpy(np.zeros((len(names), programs * BLOCK), result or operands[-1].dtype)).to(device)
    make_kernel(names, len(operands), library)[(programs,)](out, *padded, **options)
    return out.cpu().numpy()[:, :count]


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 0.5, 1, 2, 2.5, 3, info.max, np.inf]
    return np.array([*sizes, *(-np.array(sizes, dtype)), np.nan], dtype)


def any_floats(dtype, count, random):
    """Every bit pattern is as likely as any other."""
    return np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)


def combinations(values, arity):
    return [axis.ravel() for axis in np.meshgrid(*[values] * arity)]


def round_exactly(value, dtype, mode="rn"):
    """The float that IEEE makes of a fraction other than zero."""
    info, size = np.finfo(dtype), abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    away = mode == ("ru" if value > 0 else "rd")
    result = (round if mode == "rn" else math.ceil if away else math.floor)(size / unit) * unit
    if result > Fraction(float(info.max)):
        result = math.inf if away or mode == "rn" else info.max
    return dtype(float(result) if value > 0 else -float(result))


def assert_identical(actual, expected, operands, name):
    """Bit for bit, except that any NaN is as good as another."""
    expected = np.array(expected, actual.dtype)
    same = actual == expected
    if actual.dtype.kind == "f":
        same = same & (np.signbit(actual) == np.signbit(expected)) | np.isnan(actual) & np.isnan(expected)
    wrong = [([x[k] for x in operands], actual[k], expected[k]) for k in np.flatnonzero(~same)[:3]]
    assert not wrong, f"{name}: (operands, actual, expected) {wrong}"
