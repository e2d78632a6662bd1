"""Variances and standard deviations."""

import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...plan.builder import empty
from ...plan.number import number
from ...templates.operands import As
from ...templates.reduction import precise_type, reduce, reduced_dims, reduced_shape
from ...templates.statistics import moments, moments_and_non_finite
from .results import Dims, count_of


@triton.jit
def _spread(count, mean, squares, freedom, TAKES_ROOT):
    variance = libdevice.div_rn(squares, freedom)
    return libdevice.sqrt(variance) if TAKES_ROOT else variance


@triton.jit
def _spread_and_mean(count, mean, squares, non_finite, freedom, TAKES_ROOT):
    return _spread(count, mean, squares, freedom, TAKES_ROOT), tl.where(non_finite == 0, mean, non_finite)


def _measure(
    x: Array, dim: Dims, correction: float | None, keepdim: bool, *, takes_root: bool, with_mean: bool
) -> tuple[Array, ...]:
    dims, field = reduced_dims(dim, x.ndim), precise_type(x.dtype)
    freedom = count_of(x, dims) - (1 if correction is None else correction)
    require(freedom > 0 and x.numel, "no degrees of freedom")  # torch warns.
    outputs = tuple(empty(reduced_shape(x.shape, dims, keepdim), x.dtype) for _ in range(1 + with_mean))
    reduction = moments_and_non_finite(field, _spread_and_mean) if with_mean else moments(field, _spread)
    reduce(reduction, outputs, [As(x, field)], dims, [number(freedom).to(field), takes_root])
    return outputs


@op("var.correction", dtypes=FLOATS)
def var(x: Array, dim: Dims, *, correction: float | None, keepdim: bool) -> Array:
    return _measure(x, dim, correction, keepdim, takes_root=False, with_mean=False)[0]


@op("std.correction", dtypes=FLOATS)
def std(x: Array, dim: Dims, *, correction: float | None, keepdim: bool) -> Array:
    return _measure(x, dim, correction, keepdim, takes_root=True, with_mean=False)[0]


@op("var_mean.correction", dtypes=FLOATS)
def var_mean(x: Array, dim: Dims, *, correction: float | None, keepdim: bool) -> tuple[Array, ...]:
    return _measure(x, dim, correction, keepdim, takes_root=False, with_mean=True)


@op("std_mean.correction", dtypes=FLOATS)
def std_mean(x: Array, dim: Dims, *, correction: float | None, keepdim: bool) -> tuple[Array, ...]:
    return _measure(x, dim, correction, keepdim, takes_root=True, with_mean=True)
