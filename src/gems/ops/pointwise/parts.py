"""The parts of a number: its sign, its whole part, its mantissa and its exponent."""

import torch
import triton
import triton.language as tl

from ...dispatch.pointwise import (
    FLOAT_ONLY,
    SAME_FLOAT,
    SAME_NUMERIC,
    TO_FLOAT,
    Expression,
    Operand,
    PromotionRule,
    pointwise,
)
from ...dispatch.registry import call, op
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, HALVES, INTEGERS, opmath
from ...plan.builder import on_cpu
from ...templates.copying import empty_like, full
from ...templates.elementwise import elementwise
from ...templates.operands import As
from .arithmetic import ARITHMETIC, mul
from .formulas import INF, PI, rounded

_BEYOND_ANY_EXPONENT = tl.constexpr(4096)


@pointwise("abs", SAME_NUMERIC)
@triton.jit
def absolute(x):
    return tl.abs(x)


@pointwise("neg", SAME_NUMERIC)
@triton.jit
def neg(x):
    """Triton's `-x` is `0 - x`, which gets the sign of zero wrong."""
    return x * -1 if x.dtype.is_floating() else -x


@pointwise("sign sgn", PromotionRule(mixes=False))
@triton.jit
def sign(x):
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@pointwise("angle", TO_FLOAT)
@triton.jit
def angle(x):
    return tl.where(x != x, x, (x < 0).to(x.dtype) * PI)


@pointwise("copysign", TO_FLOAT)
@triton.jit
def copysign(x, y):
    return libdevice.copysign(x, y)


@pointwise("floor", SAME_NUMERIC)
@triton.jit
def floor(x):
    return libdevice.floor(x) if x.dtype.is_floating() else x


@pointwise("ceil", SAME_NUMERIC)
@triton.jit
def ceil(x):
    return libdevice.ceil(x) if x.dtype.is_floating() else x


@pointwise("trunc", SAME_NUMERIC)
@triton.jit
def trunc(x):
    return libdevice.trunc(x) if x.dtype.is_floating() else x


@pointwise("frac", SAME_FLOAT)
@triton.jit
def frac(x):
    return x - libdevice.trunc(x)


@pointwise("round.default round.out round_.default", SAME_NUMERIC)
@triton.jit
def round_to_even(x):
    return libdevice.rint(x) if x.dtype.is_floating() else x


@triton.jit
def _round_to_decimals(x, scale, IS_FRACTION: tl.constexpr, DTYPE: tl.constexpr):
    scale = rounded(scale, DTYPE)
    whole = libdevice.rint(rounded(x * scale if IS_FRACTION else libdevice.div_rn(x, scale), DTYPE))
    return libdevice.div_rn(whole, scale) if IS_FRACTION else whole * scale


@pointwise("round.decimals round.decimals_out round_.decimals", SAME_FLOAT)
def round_to_decimals(x: Array, decimals: int) -> Expression:
    require(abs(decimals) <= 308, "number out of range")
    dtype = opmath(x.dtype) if on_cpu() else x.dtype
    return Expression(_round_to_decimals, SAME_FLOAT, [x], [10.0 ** abs(decimals), decimals >= 0, dtype])


@triton.jit
def _next_half(x, y, DTYPE: tl.constexpr):
    """The magnitude's bits count the representable numbers."""
    bits = tl.abs(x).to(DTYPE).to(tl.int16, bitcast=True)
    grows = (x == 0) | ((y > x) == (x > 0))
    size = tl.where(grows, bits + 1, bits - 1).to(DTYPE, bitcast=True).to(tl.float32)
    moved = libdevice.copysign(size, tl.where(x == 0, y, x))
    return tl.where((x != x) | (y != y), x + y, tl.where(x == y, y, moved))


@triton.jit
def _nextafter(x, y):
    return libdevice.nextafter(x, y)


@pointwise("nextafter", FLOAT_ONLY)
def nextafter(x: Operand, y: Operand) -> Expression:
    expression = Expression(_nextafter, FLOAT_ONLY, [x, y])
    return expression.using(_next_half, expression.common) if expression.common in HALVES else expression


@triton.jit
def _frexp(x):
    normal = tl.abs(tl.where(tl.abs(x) < 1, x * 2.0**64, x))  # Subnormals have no exponent to read.
    bits = normal.to(tl.int64 if x.dtype == tl.float64 else tl.int32, bitcast=True)
    exponent = (bits >> x.dtype.fp_mantissa_width).to(tl.int32) - x.dtype.exponent_bias + 1
    exponent = tl.where((normal > 0) & (normal < INF), exponent - tl.where(tl.abs(x) < 1, 64, 0), 0)
    return libdevice.ldexp(x, -exponent), exponent


@op("frexp.Tensor", dtypes=FLOATS)
def frexp(x: Array) -> tuple[Array, Array]:
    parts = empty_like(x), empty_like(x, torch.int32)
    elementwise(_frexp, parts, x)
    return parts


@triton.jit
def _ldexp(x, exponent):
    bounded = tl.maximum(tl.minimum(exponent, _BEYOND_ANY_EXPONENT), -_BEYOND_ANY_EXPONENT)
    return libdevice.ldexp(x, bounded.to(tl.int32))


@pointwise("ldexp")
def ldexp(x: Array, exponent: Array) -> Expression:
    if x.dtype in FLOATS and exponent.dtype in INTEGERS:
        expression = Expression(_ldexp, SAME_FLOAT, [x, As(exponent, torch.int64)])
        return expression.like(x) if x.shape == expression.shape else expression
    if x.dtype in FLOATS - {torch.float32}:
        factor = call("pow.Tensor_Tensor", full((), 2, x.dtype), exponent)
    else:
        factor = call("pow.Scalar", 2.0, exponent)
    return Expression(mul, ARITHMETIC, [x, factor])
