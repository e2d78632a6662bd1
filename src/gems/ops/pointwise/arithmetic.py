"""Sums, differences and products."""

import math

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...dispatch.pointwise import FLOAT_ONLY, SAME_FLOAT, Expression, Operand, PromotionRule, pointwise
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import ALL, FLOATS, NUMERIC
from ...plan.builder import on_cpu
from ...plan.number import Number, number

ARITHMETIC = PromotionRule(ALL, rounds_numbers=False)
SCALING = PromotionRule(to_float=True, rounds_numbers=False)


@triton.jit
def _add(x, y):
    return x + y


@triton.jit
def _add_scaled(x, y, alpha):
    return tl.fma(y, alpha, x) if x.dtype.is_floating() else x + y * alpha


@triton.jit
def _sub(x, y):
    return x - y


@triton.jit
def _sub_scaled(x, y, alpha):
    return _add_scaled(x, y, -alpha)


def _sum(
    plain: JITFunction, scaled: JITFunction, x: Operand, y: Operand, alpha: Number | float
) -> Expression:
    expression = Expression(plain, PromotionRule(rounds_parameters=True) if on_cpu() else ARITHMETIC, [x, y])
    if type(alpha) is int and alpha == 1:
        return expression
    kind = number(alpha).kind
    require(expression.common == torch.bool if kind is bool else kind is int or expression.common in FLOATS)
    return expression.using(scaled, number(alpha))


@pointwise("add")
def add(x: Operand, y: Operand, alpha: Number | float = 1) -> Expression:
    return _sum(_add, _add_scaled, x, y, alpha)


@pointwise("sub")
def sub(x: Operand, y: Operand, alpha: Number | float = 1) -> Expression:
    require(all(each.promotion[1] != torch.bool for each in (x, y) if isinstance(each, Array | Number)))
    return _sum(_sub, _sub_scaled, x, y, alpha)


@pointwise("rsub")
def rsub(x: Operand, y: Operand, alpha: Number | float = 1) -> Expression:
    return sub(y, x, alpha)


@pointwise("mul", ARITHMETIC)
@triton.jit
def mul(x, y):
    return x * y


@triton.jit
def _addcmul(x, y, z, value, ON_CPU: tl.constexpr):
    """On a GPU torch applies `value` last, here and in `addcdiv`, so other operands overflow."""
    if ON_CPU:
        total = _add_scaled(x, z, value * y)
    else:
        total = tl.where(value == 1, _add_scaled(x, z, y), _add_scaled(x, y * z, value))
    return total


@pointwise("addcmul", PromotionRule(NUMERIC))
def addcmul(x: Array, y: Array, z: Array, value: Number | float = 1) -> Expression:
    return Expression(_addcmul, PromotionRule(NUMERIC), [x, y, z], [value, on_cpu()])


@triton.jit
def _addcdiv(x, y, z, value, ON_CPU: tl.constexpr):
    return x + libdevice.div_rn(value * y, z) if ON_CPU else _add_scaled(x, libdevice.div_rn(y, z), value)


@pointwise("addcdiv", FLOAT_ONLY)
def addcdiv(x: Array, y: Array, z: Array, value: Number | float = 1) -> Expression:
    require(y.dtype in FLOATS or z.dtype in FLOATS)
    return Expression(_addcdiv, FLOAT_ONLY, [x, y, z], [value, on_cpu()])


@triton.jit
def _lerp(start, end, weight):
    """From the nearer end, so that both ends are exact."""
    is_near_start = tl.abs(weight) < 0.5
    return tl.fma(
        tl.where(is_near_start, weight, weight - 1), end - start, tl.where(is_near_start, start, end)
    )


@pointwise("lerp", FLOAT_ONLY)
def lerp(start: Array, end: Array, weight: Operand) -> Expression:
    require(start.dtype == end.dtype)
    if isinstance(weight, Array):
        return Expression(_lerp, SAME_FLOAT if weight.ndim else FLOAT_ONLY, [start, end, weight])
    return Expression(_lerp, FLOAT_ONLY, [start, end], [weight])


def _rescaled(x: Array, factor: float) -> Expression:
    return Expression(mul, SCALING, [x, factor]).like(x)


@pointwise("deg2rad")
def deg2rad(x: Array) -> Expression:
    return _rescaled(x, math.pi / 180)


@pointwise("rad2deg")
def rad2deg(x: Array) -> Expression:
    return _rescaled(x, 180 / math.pi)
