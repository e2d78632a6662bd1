"""The plain ways to combine two totals, and the types that totals are kept in."""

import math

import torch
import triton
import triton.language as tl

from ..meta.dtypes import FLOATS, limits, opmath


@triton.jit
def plus(x, y):
    return x + y


@triton.jit
def times(x, y):
    return x * y


@triton.jit
def larger(x, y):
    return tl.maximum(x, y, tl.PropagateNan.ALL)


@triton.jit
def smaller(x, y):
    return tl.minimum(x, y, tl.PropagateNan.ALL)


def total_type(dtype: torch.dtype) -> torch.dtype:
    """Of 32 or 64 bits. Integers wrap alike in any width."""
    return opmath(dtype) if dtype in FLOATS or dtype == torch.int64 else torch.int32


def extreme(dtype: torch.dtype, is_largest: bool) -> int | float:
    return ((-math.inf, math.inf) if dtype in FLOATS else limits(dtype))[is_largest]
