"""Quotients and remainders."""

from typing import Any

import triton
import triton.language as tl

from ...dispatch.pointwise import TO_FLOAT, Expression, Operand, PromotionRule, pointwise
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import INTEGERS, NUMERIC, opmath
from ...plan.builder import on_cpu
from ...templates.elementwise import for_each
from .arithmetic import SCALING
from .formulas import anywhere, rounded, spread

QUOTIENT = PromotionRule(NUMERIC, rounds_numbers=False)


@triton.jit
def _assert_nonzero(y, active):
    tl.device_assert((y != 0) | ~active, "division by zero")


def _dividing(expression: Expression) -> Expression:
    """On the CPU torch refuses an integer zero. It is looked for before anything is written."""
    if on_cpu() and expression.common in INTEGERS and 0 not in expression.shape:
        divisor: Any = expression.arguments()[1]
        if isinstance(divisor.operand, Array):
            for_each(_assert_nonzero, divisor.operand.shape, divisor)
        else:
            divisor.operand.require(bool)
    return expression


@triton.jit
def _true_divide(x, y):
    return libdevice.div_rn(x, y)


@triton.jit
def _trunc_divide(x, y, DTYPE: tl.constexpr):
    return libdevice.trunc(rounded(libdevice.div_rn(x, y), DTYPE)) if x.dtype.is_floating() else x // y


@triton.jit
def _fmod(x, y):
    return libdevice.fmod(x, y) if x.dtype.is_floating() else x % y


@triton.jit
def _has_other_sign(rest, y):
    return (rest != 0) & ((rest < 0) != (y < 0))


@triton.jit
def _remainder(x, y):
    rest = _fmod(x, y)
    return tl.where(_has_other_sign(rest, y), rest + y, rest)


@triton.jit
def _floor_divide(x, y):
    """Python's: floats divide what the remainder leaves, since x / y may round up to a whole number."""
    if x.dtype.is_floating():
        rest, plain = libdevice.fmod(x, y), libdevice.div_rn(x, y)
        near = libdevice.div_rn(x - rest, y)
        near = tl.where(_has_other_sign(rest, y), near - 1, near)
        whole = libdevice.floor(near)
        whole = tl.where(near - whole > 0.5, whole + 1, whole)
        quotient = tl.where(y == 0, plain, tl.where(near == 0, libdevice.copysign(near, plain), whole))
    else:
        quotient = x // y
        quotient -= _has_other_sign(x - quotient * y, y).to(x.dtype)
    return quotient


@pointwise("div")
def div(x: Operand, y: Operand, rounding_mode: str | None = None) -> Expression:
    if rounding_mode is None:
        return Expression(_true_divide, SCALING, [x, y])
    if rounding_mode == "floor":
        return floor_divide(x, y)
    require(rounding_mode == "trunc")
    expression = Expression(_trunc_divide, QUOTIENT, [x, y])
    is_by_scalar = not isinstance(y, Array) or (on_cpu() and y.numel == 1)
    dtype = opmath(expression.common) if is_by_scalar else expression.common
    return _dividing(expression.using(_trunc_divide, dtype))


@pointwise("floor_divide", QUOTIENT)
def floor_divide(x: Operand, y: Operand) -> Expression:
    return _dividing(Expression(_floor_divide, QUOTIENT, [x, y]))


@pointwise("remainder", PromotionRule(NUMERIC))
def remainder(x: Operand, y: Operand) -> Expression:
    return _dividing(Expression(_remainder, PromotionRule(NUMERIC), [x, y]))


@pointwise("fmod", PromotionRule(NUMERIC))
def fmod(x: Operand, y: Operand) -> Expression:
    return _dividing(Expression(_fmod, PromotionRule(NUMERIC), [x, y]))


@pointwise("reciprocal", TO_FLOAT)
@triton.jit
def reciprocal(x):
    return libdevice.div_rn(1.0, x)


@pointwise("gcd", PromotionRule(INTEGERS))
@triton.jit
def gcd(x, y, active):
    """Euclid's algorithm, until every lane has finished."""
    x, y = tl.abs(spread(x, active)), tl.abs(spread(y, active))
    while anywhere(x != 0):
        is_done = x == 0
        x, y = tl.where(is_done, 0, y % tl.where(is_done, 1, x)), tl.where(is_done, y, x)
    return y


@pointwise("lcm", PromotionRule(INTEGERS))
@triton.jit
def lcm(x, y, active):
    common = gcd(x, y, active)
    if x.dtype.primitive_bitwidth < 32:  # As in C, the product wraps only after its sign is dropped.
        x, y, common = x.to(tl.int32), y.to(tl.int32), common.to(tl.int32)
    return tl.abs(x // tl.where(common == 0, 1, common) * y)
