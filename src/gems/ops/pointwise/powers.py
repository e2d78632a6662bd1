"""Powers, roots, exponentials and logarithms."""

import math

import triton
import triton.language as tl

from ...dispatch.facts import Stated, states_facts
from ...dispatch.pointwise import (
    FLOAT_ONLY,
    SAME_NUMERIC,
    TO_FLOAT,
    Expression,
    Operand,
    PromotionRule,
    pointwise,
)
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, NUMERIC
from ...plan.number import Scalar
from .formulas import INF, anywhere, at_least, spread

_LOG2_E = tl.constexpr(math.log2(math.e))


@pointwise("sqrt", TO_FLOAT)
@triton.jit
def sqrt(x):
    return libdevice.sqrt(x)


@pointwise("rsqrt", TO_FLOAT)
@triton.jit
def rsqrt(x):
    return libdevice.rsqrt(x)


@pointwise("exp", TO_FLOAT)
@triton.jit
def exp(x):
    return libdevice.exp(x)


@pointwise("exp2", TO_FLOAT)
@triton.jit
def exp2(x):
    return libdevice.exp2(x)


@pointwise("expm1", TO_FLOAT)
@triton.jit
def expm1(x):
    return libdevice.expm1(x)


@pointwise("log", TO_FLOAT)
@triton.jit
def log(x):
    return libdevice.log(x)


@pointwise("log2", TO_FLOAT)
@triton.jit
def log2(x):
    return libdevice.log2(x)


@pointwise("log10", TO_FLOAT)
@triton.jit
def log10(x):
    return libdevice.log10(x)


@pointwise("log1p", TO_FLOAT)
@triton.jit
def log1p(x):
    return libdevice.log1p(x)


@pointwise("hypot", FLOAT_ONLY)
@triton.jit
def hypot(x, y):
    return libdevice.hypot(x, y)


@triton.jit
def _gap(x, y):
    """Equal infinities have none."""
    return tl.where((x == y) & (tl.abs(x) == INF), 0, tl.abs(x - y))


@pointwise("logaddexp", FLOAT_ONLY)
@triton.jit
def logaddexp(x, y):
    return at_least(x, y) + libdevice.log1p(libdevice.exp(-_gap(x, y)))


@pointwise("logaddexp2", FLOAT_ONLY)
@triton.jit
def logaddexp2(x, y):
    return at_least(x, y) + libdevice.log1p(libdevice.exp2(-_gap(x, y))) * _LOG2_E


@pointwise("xlogy", TO_FLOAT)
@triton.jit
def xlogy(x, y):
    return tl.where((x == 0) & (y == y), 0, x * libdevice.log(y))


@pointwise("special_xlog1py", TO_FLOAT)
@triton.jit
def xlog1py(x, y):
    return tl.where((x == 0) & (y == y), 0, x * libdevice.log1p(y))


@pointwise("special_entr", TO_FLOAT)
@triton.jit
def entr(x):
    return tl.where(x < 0, -INF, xlogy(x * -1, x))


@triton.jit
def _integer_power(x, y, active):
    """By squaring. A negative power is 0, except of 1 and -1."""
    base, exponent = spread(x, active), spread(tl.where(y < 0, y & 1, y), active)
    power = spread(tl.where((y < 0) & (tl.abs(x) != 1), 0, 1).to(x.dtype), active)
    while anywhere(exponent != 0):
        power = tl.where(exponent & 1 != 0, power * base, power)
        base, exponent = base * base, exponent >> 1
    return power


@triton.jit
def _power(x, y, active):
    return libdevice.pow(x, y) if x.dtype.is_floating() else _integer_power(x, y, active)


@triton.jit
def _common_power(x, _, EXPONENT: tl.constexpr):
    if EXPONENT == 0.5:
        power = libdevice.sqrt(x)
    elif EXPONENT == -0.5:
        power = libdevice.rsqrt(x)
    else:
        power = tl.full(x.shape, 1, x.dtype)
        for _k in tl.static_range(int(EXPONENT if EXPONENT > 0 else -EXPONENT)):
            power *= x
        if EXPONENT < 0:
            power = libdevice.div_rn(1.0, power)
    return power


@pointwise("pow.Tensor_Tensor pow.Tensor_Tensor_out pow_.Tensor", PromotionRule(NUMERIC))
def power(x: Operand, y: Operand) -> Expression:
    return Expression(_power, PromotionRule(NUMERIC), [x, y])


@pointwise("pow.Scalar pow.Scalar_out", PromotionRule(NUMERIC))
def power_of_number(x: Operand, y: Operand) -> Expression:
    return power(x, y).contiguous()


COMMON_EXPONENTS = (0, 1, 2, 3, -1, -2, 0.5, -0.5)


@states_facts("pow", "pow_")
def _facts(x: Operand, exponent: Operand, **_: Array) -> Stated:
    is_common = isinstance(exponent, int | float) and exponent in COMMON_EXPONENTS
    return {} if is_common else {"form": "any exponent"}


@pointwise("pow.Tensor_Scalar pow.Tensor_Scalar_out pow_.Scalar", SAME_NUMERIC, static=["exponent"])
def power_to_number(x: Array, exponent: Scalar) -> Expression:
    expression = Expression(_power, SAME_NUMERIC, [x, exponent])
    require(expression.common in FLOATS or exponent >= 0)
    if exponent in COMMON_EXPONENTS:
        return expression.using(_common_power, tl.constexpr(float(exponent)))
    return expression
