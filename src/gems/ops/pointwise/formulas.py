"""Pieces that the formulas of several files share."""

import math

import triton
import triton.language as tl

from ...dispatch.pointwise import PromotionRule
from ...language import libdevice
from ...language.blocks import convert, widen
from ...meta.dtypes import WIDE_FLOATS
from ...plan.number import Number

Parameter = Number | float
WIDE = PromotionRule(WIDE_FLOATS, to_float=True)  # Torch has no half kernel for most special functions.

INF = tl.constexpr(math.inf)
NAN = tl.constexpr(math.nan)
PI = tl.constexpr(math.pi)
ROOT_HALF = tl.constexpr(math.sqrt(0.5))


@triton.jit
def rounded(x, DTYPE: tl.constexpr):
    """For a step that torch takes in a half type."""
    return widen(convert(x, DTYPE))


@triton.jit
def at_least(x, low):
    """The maximum, or NaN if either is. In this form the inner `where` is one instruction on x86."""
    return tl.where(low != low, low, tl.where(x < low, low, x))


@triton.jit
def at_most(x, high):
    return tl.where(high != high, high, tl.where(x > high, high, x))


@triton.jit
def or_nan(condition, x, ON_CPU: tl.constexpr):
    """Torch's vector loops for CPUs test the opposite of some conditions, which sends NaN the other way."""
    return condition | (x != x) if ON_CPU else condition


@triton.jit
def logistic(x):
    return 1 / (1 + libdevice.exp(-x))


@triton.jit
def anywhere(condition):
    return tl.max(condition.to(tl.int32)) > 0


@triton.jit
def spread(x, active):
    """A block even if `x` is a number, and 0 where no element exists: a start for a loop."""
    return tl.where(active, x, 0)
