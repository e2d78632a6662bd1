"""Sums, means and products."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...language.combiners import plus, times, total_type
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, NUMERIC, opmath
from ...plan.builder import default_dtype
from ...plan.number import number
from ...templates.operands import As
from ...templates.reduction import Reduction, reduced_dims
from ...templates.statistics import exponentials
from .results import Dims, count_of, reduced


def summed_type(x: Array, dtype: torch.dtype | None = None) -> torch.dtype:
    return dtype or (x.dtype if x.dtype in FLOATS else torch.int64)


@op("sum", "sum.dim_IntList")
def sum_(x: Array, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Array:
    dtype = summed_type(x, dtype)
    total = Reduction(plus, [0], [total_type(dtype)])
    return reduced(total, dtype, [As(x, dtype)], reduced_dims(dim, x.ndim), keepdim)


@triton.jit
def _nan_as_zero(x):
    return tl.where(x == x, x, 0)


@op("nansum")
def nansum(x: Array, dim: Dims, keepdim: bool, *, dtype: torch.dtype | None) -> Array:
    if x.dtype not in FLOATS:
        return sum_(x, dim, keepdim, dtype=dtype)
    dtype = dtype or x.dtype
    require(dtype in FLOATS, "integer sum of floats")
    total = Reduction(plus, [0], [opmath(dtype)], _nan_as_zero)
    return reduced(total, dtype, [As(x, dtype)], reduced_dims(dim, x.ndim), keepdim)


@triton.jit
def divided(total, count):
    return libdevice.div_rn(total, count)


@op("mean", "mean.dim")
def mean(x: Array, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Array:
    dtype, dims = dtype or x.dtype, reduced_dims(dim, x.ndim)
    require(dtype in FLOATS)
    average = Reduction(plus, [0], [opmath(dtype)], finish=divided)
    count = number(count_of(x, dims)).to(opmath(dtype))
    return reduced(average, dtype, [As(x, opmath(dtype))], dims, keepdim, [count])


@op("prod", "prod.dim_int")
def prod(x: Array, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Array:
    dtype = summed_type(x, dtype)
    product = Reduction(times, [1], [total_type(dtype)])
    return reduced(product, dtype, [As(x, dtype)], reduced_dims(dim, x.ndim), keepdim)


@op("trace", dtypes=NUMERIC)
def trace(x: Array) -> Array:
    require(x.ndim == 2)
    return sum_(x.as_strided([min(x.shape)], [sum(x.strides)]))


@triton.jit
def _logarithm(row_max, total):
    return libdevice.log(total) + row_max


@op("logsumexp")
def logsumexp(x: Array, dim: list[int], keepdim: bool) -> Array:
    require(dim or not x.ndim)
    dtype = x.dtype if x.dtype in FLOATS else default_dtype()
    total = exponentials(opmath(dtype), _logarithm)
    return reduced(total, dtype, [As(x, dtype)], reduced_dims(dim, x.ndim), keepdim)
