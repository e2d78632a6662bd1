"""Sums and means."""

import math

import torch
import triton

from ...kernel.array import Array
from ...kernel.declining import require
from ...kernel.dtypes import FLOATS, opmath
from ...kernel.operands import As
from ...kernel.plan import empty
from ...kernel.reduction import Reduction, reduce, reduced_dims, reduced_shape
from ...kernel.registry import op

Dims = list[int] | None


@triton.jit
def plus(x, y):
    return x + y


@triton.jit
def _divided(total, count):
    return total / count


@op("sum", "sum.dim_IntList")
def sum_(x: Array, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Array:
    dtype = dtype or (x.dtype if x.dtype in FLOATS else torch.int64)
    dims = reduced_dims(dim, x.ndim)
    out = empty(reduced_shape(x.shape, dims, keepdim), dtype)
    total = opmath(dtype) if dtype in FLOATS else torch.int64
    reduce(Reduction(plus, [0], [total]), out, [As(x, dtype)], dims)
    return out


@op("mean", "mean.dim")
def mean(x: Array, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Array:
    dtype = dtype or x.dtype
    require(dtype in FLOATS)
    dims = reduced_dims(dim, x.ndim)
    out = empty(reduced_shape(x.shape, dims, keepdim), dtype)
    count = float(math.prod(x.shape[each] for each in dims))
    reduce(Reduction(plus, [0], [opmath(dtype)], finish=_divided), out, [As(x, opmath(dtype))], dims, [count])
    return out
