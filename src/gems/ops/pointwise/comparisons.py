"""Comparisons, and tests for special values."""

import torch
import triton
import triton.language as tl

from ...dispatch.pointwise import TO_BOOL, Expression, PromotionRule, pointwise
from ...language import libdevice
from ...meta.array import Array
from ...meta.dtypes import FLOATS
from .formulas import INF

PREDICATE = PromotionRule(result=torch.bool, mixes=False)


@pointwise("eq", TO_BOOL)
@triton.jit
def eq(x, y):
    return x == y


@pointwise("ne", TO_BOOL)
@triton.jit
def ne(x, y):
    return x != y


@pointwise("lt", TO_BOOL)
@triton.jit
def lt(x, y):
    return x < y


@pointwise("le", TO_BOOL)
@triton.jit
def le(x, y):
    return x <= y


@pointwise("gt", TO_BOOL)
@triton.jit
def gt(x, y):
    return x > y


@pointwise("ge", TO_BOOL)
@triton.jit
def ge(x, y):
    return x >= y


@pointwise("isnan", PREDICATE)
@triton.jit
def isnan(x):
    return x != x


@pointwise("isposinf", PREDICATE)
@triton.jit
def isposinf(x):
    return x == INF


@pointwise("isneginf", PREDICATE)
@triton.jit
def isneginf(x):
    return x == -INF


@triton.jit
def _isinf(x):
    return tl.abs(x) == INF


@pointwise("isinf")
def isinf(x: Array) -> Expression:
    expression = Expression(_isinf, PREDICATE, [x])
    return expression if x.dtype in FLOATS else expression.like(x)


@pointwise("signbit", PREDICATE)
@triton.jit
def signbit(x):
    return libdevice.signbit(x) if x.dtype.is_floating() else x < 0
