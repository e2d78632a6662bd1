"""Ops whose result is one of their operands: extremes, clamps and choices by a mask."""

import torch
import triton
import triton.language as tl

from ...dispatch.pointwise import SAME_NUMERIC, Expression, Operand, PromotionRule, pointwise
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, NUMERIC, limits
from ...plan.number import Number, item, number
from ...templates.copying import identity
from ...templates.operands import As
from .formulas import INF, at_least, at_most

SAME_DTYPE = PromotionRule(mixes=False, rounds_parameters=True)

pointwise("maximum")(at_least)
pointwise("minimum")(at_most)


@pointwise("fmax")
@triton.jit
def fmax(x, y):
    return tl.where((x < y) | (x != x), y, x)


@pointwise("fmin")
@triton.jit
def fmin(x, y):
    return tl.where((x > y) | (x != x), y, x)


@triton.jit
def between(x, low, high):
    return at_most(at_least(x, low), high)


@pointwise("clamp clamp_min", PromotionRule(NUMERIC))
def clamp(x: Array, low: Operand | None, high: Operand | None = None) -> Expression:
    bounds = [bound for bound in (low, high) if bound is not None]
    require(bounds)
    formula = at_least if high is None else at_most if low is None else between
    return Expression(formula, PromotionRule(NUMERIC, mixes=isinstance(bounds[0], Array)), [x, *bounds])


@pointwise("clamp_max", PromotionRule(NUMERIC))
def clamp_max(x: Array, high: Operand) -> Expression:
    return clamp(x, None, high)


@pointwise("hardtanh", SAME_NUMERIC)
def hardtanh(x: Array, low: Number | float, high: Number | float) -> Expression:
    return Expression(
        between, PromotionRule(NUMERIC, mixes=False, rounds_parameters=True), [x], [low, high]
    ).like(x)


@pointwise("heaviside", SAME_DTYPE)
@triton.jit
def heaviside(x, at_zero):
    return tl.where(x == 0, at_zero, (x > 0).to(x.dtype))


@triton.jit
def _nan_to_num(x, nan, positive, negative):
    return tl.where(x != x, nan, tl.where(x == INF, positive, tl.where(x == -INF, negative, x)))


@pointwise("nan_to_num")
def nan_to_num(x: Array, *given: Number | None) -> Expression:
    if x.dtype not in FLOATS:
        return Expression(identity, SAME_DTYPE, [x]).like(x)
    least, greatest = limits(x.dtype)
    values = [usual if own is None else own for own, usual in zip(given, (0, greatest, least), strict=True)]
    return Expression(_nan_to_num, SAME_DTYPE, [x], values).like(x)


@triton.jit
def choose(condition, x, y):
    return tl.where(condition, x, y)


@pointwise("where")
def where(condition: Array, x: Operand, y: Operand) -> Expression:
    require(condition.dtype == torch.bool)
    expression = Expression(choose, PromotionRule(), [As(condition, torch.bool), x, y])
    expression.rule = SAME_DTYPE  # The operands may differ, but not `out`.
    return expression


@pointwise("masked_fill")
def masked_fill(x: Array, mask: Array, value: Operand | float) -> Expression:
    require(mask.dtype == torch.bool)
    if isinstance(value, Array):
        require(not value.ndim)
        value = value if value.dtype == x.dtype else item(value)  # Torch checks that it fits.
    else:
        value = number(value)
    return Expression(choose, SAME_DTYPE, [As(mask, torch.bool), As(value, x.dtype), x]).contiguous()
