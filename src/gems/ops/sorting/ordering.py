"""Sorted values, the best few, and the one at a given rank."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import NUMERIC
from ...meta.layouts import preserved_strides
from ...meta.shapes import with_size, wrap_dim
from ...plan.builder import guard_setting, on_cpu
from ...templates.copying import clone
from ...templates.elementwise import elementwise
from ...templates.operands import Pointer
from ...templates.reduction import reduced_shape
from .keys import row_starts
from .rows import Ordered, as_rows, empty_ordered, from_rows, sort_rows
from .searching import bisect
from .selecting import select_rows


@op("sort", "sort.stable")
def sort(x: Array, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Ordered:
    dim, strides = wrap_dim(dim, x.ndim), preserved_strides(x)
    values, positions = sort_rows(as_rows(x, dim), descending)
    return from_rows(values, x.shape, dim, strides), from_rows(positions, x.shape, dim, strides)


@op("topk", dtypes=NUMERIC)
def topk(x: Array, k: int, dim: int, largest: bool, is_sorted: bool) -> Ordered:
    dim = wrap_dim(dim, x.ndim)
    require(0 <= k <= x.shape[dim] if x.ndim else k == 1)
    shape = with_size(x.shape, dim, k) if x.ndim else ()
    values, positions = select_rows(as_rows(x, dim), k, largest)
    return from_rows(values, shape, dim), from_rows(positions, shape, dim)


def _rows_to_reduce(x: Array, dim: int) -> Array:
    is_strict = not on_cpu() and guard_setting(torch.are_deterministic_algorithms_enabled)
    require(not is_strict, "torch has no deterministic kernel")
    rows = as_rows(x, wrap_dim(dim, x.ndim))
    require(rows.shape[1])
    return rows


def _reduced(columns: Ordered, x: Array, dim: int, keepdim: bool) -> Ordered:
    shape = reduced_shape(x.shape, [wrap_dim(dim, x.ndim)], keepdim)
    return columns[0].view(*shape), columns[1].view(*shape)


@op("kthvalue", dtypes=NUMERIC)
def kthvalue(x: Array, k: int, dim: int, keepdim: bool) -> Ordered:
    rows = _rows_to_reduce(x, dim)
    require(1 <= k <= rows.shape[1])
    count = min(k, rows.shape[1] + 1 - k)  # From the nearer end.
    values, positions = (clone(each.select(1, count - 1)) for each in select_rows(rows, count, count < k))
    return _reduced((values, positions), x, dim, keepdim)


@triton.jit
def _is_number(element, unused):
    return element == element


@triton.jit
def _middle(row_start, values_ptr, positions_ptr, size, turns, SKIPS_NAN: tl.constexpr, active):
    """The lower median of a sorted row, or its first NaN."""
    numbers = bisect(values_ptr, row_start, size, turns, row_start, _is_number, active)
    rank = tl.maximum(numbers - 1, 0) // 2
    if not SKIPS_NAN:
        rank = tl.where(numbers < size, numbers, rank)
    at = row_start + rank
    return tl.load(values_ptr + at, active), tl.load(positions_ptr + at, active)


def _medians(rows: Array, skips_nan: bool) -> Ordered:
    size, results = rows.shape[1], empty_ordered(rows, 1)
    elementwise(
        _middle, results, row_starts(rows), *map(Pointer, sort_rows(rows)), size, size.bit_length(), skips_nan
    )
    return results


def _median_of_all(x: Array, skips_nan: bool) -> Array:
    require(x.numel, "empty tensor")
    return _medians(as_rows(x, -1).view(1, x.numel), skips_nan)[0].view()


@op("median.dim", dtypes=NUMERIC)
def median_along(x: Array, dim: int, keepdim: bool) -> Ordered:
    return _reduced(_medians(_rows_to_reduce(x, dim), skips_nan=False), x, dim, keepdim)


@op("nanmedian.dim", dtypes=NUMERIC)
def nanmedian_along(x: Array, dim: int, keepdim: bool) -> Ordered:
    return _reduced(_medians(_rows_to_reduce(x, dim), skips_nan=True), x, dim, keepdim)


@op("median", dtypes=NUMERIC)
def median(x: Array) -> Array:
    return _median_of_all(x, skips_nan=False)


@op("nanmedian", dtypes=NUMERIC)
def nanmedian(x: Array) -> Array:
    return _median_of_all(x, skips_nan=True)
