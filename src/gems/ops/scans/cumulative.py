"""Running sums, products and extremes."""

import math

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...dispatch.registry import op
from ...language import libdevice
from ...language.combiners import extreme, larger, plus, smaller, times, total_type
from ...meta.array import Array, coordinate, iota
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...meta.shapes import wrap_dim
from ...plan.builder import empty
from ...templates.determinism import decline_if_deterministic_on_gpu
from ...templates.operands import As
from ...templates.reduction import Reduction, precise_type
from ...templates.scan import scan
from ..reductions.extremes import winner
from ..reductions.sums import summed_type


def _accumulate(combine: JITFunction, identity: int, out: Array, x: Array, dim: int) -> Array:
    require(out.dtype != torch.bool)
    reduction = Reduction(combine, [identity], [precise_type(out.dtype)])
    scan(reduction, [out], [As(x, out.dtype)], wrap_dim(dim, x.ndim))
    return out


def _sum_into(out: Array, x: Array, dim: int) -> Array:
    if out.dtype in FLOATS:
        decline_if_deterministic_on_gpu()
    return _accumulate(plus, 0, out, x, dim)


@op("cumsum")
def cumsum(x: Array, dim: int, *, dtype: torch.dtype | None = None) -> Array:
    return _sum_into(empty(x.shape, summed_type(x, dtype)), x, dim)


@op("cumprod")
def cumprod(x: Array, dim: int, *, dtype: torch.dtype | None = None) -> Array:
    return _accumulate(times, 1, empty(x.shape, summed_type(x, dtype)), x, dim)


@op("cumsum_")
def cumsum_(x: Array, dim: int, *, dtype: torch.dtype | None) -> Array:
    require(dtype in (None, x.dtype))
    return _sum_into(x, x, dim)


@op("cumprod_")
def cumprod_(x: Array, dim: int, *, dtype: torch.dtype | None) -> Array:
    require(dtype in (None, x.dtype))
    return _accumulate(times, 1, x, x, dim)


@triton.jit
def _log_add_exp(x, y):
    low, high = smaller(x, y), larger(x, y)
    return high + libdevice.log1p(libdevice.exp(tl.where(low == high, 0, low - high)))


@op("logcumsumexp", "_logcumsumexp", dtypes=FLOATS)
def logcumsumexp(x: Array, dim: int) -> Array:
    out = empty(x.shape, x.dtype)
    scan(Reduction(_log_add_exp, [-math.inf], [precise_type(x.dtype)]), [out], [x], wrap_dim(dim, x.ndim))
    return out


@triton.jit
def _last_largest(x, position, y, other_position):
    return winner(x, position, y, other_position, x > y, position > other_position)


@triton.jit
def _last_smallest(x, position, y, other_position):
    return winner(x, position, y, other_position, x < y, position > other_position)


def _track_best(is_max: bool, x: Array, values: Array, positions: Array, dim: int) -> None:
    require(x.shape == values.shape == positions.shape)
    require(values.dtype == x.dtype and positions.dtype == torch.int64)
    dim, field = wrap_dim(dim, x.ndim), total_type(x.dtype)
    fields = [field, torch.int32 if x.numel < 2**31 else torch.int64]
    reduction = Reduction(
        _last_largest if is_max else _last_smallest, [extreme(field, not is_max), -1], fields
    )
    scan(reduction, [values, positions], [x, coordinate(x.shape, dim) if x.ndim else iota(())], dim)


@op("_cummax_helper")
def cummax_into(x: Array, values: Array, positions: Array, dim: int) -> None:
    _track_best(True, x, values, positions, dim)


@op("_cummin_helper")
def cummin_into(x: Array, values: Array, positions: Array, dim: int) -> None:
    _track_best(False, x, values, positions, dim)


@op("cummax", out=False)
def cummax(x: Array, dim: int) -> tuple[Array, Array]:
    results = empty(x.shape, x.dtype), empty(x.shape, torch.int64)
    cummax_into(x, *results, dim)
    return results


@op("cummin", out=False)
def cummin(x: Array, dim: int) -> tuple[Array, Array]:
    results = empty(x.shape, x.dtype), empty(x.shape, torch.int64)
    cummin_into(x, *results, dim)
    return results
