"""Sorted values, the best few, and the one at a given rank."""

from functools import partial

import triton
import triton.language as tl

from ...dispatch.facts import Stated, states_facts
from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import NUMERIC
from ...meta.layouts import preserved_strides
from ...meta.shapes import wrap_dim
from ...plan.builder import empty
from ...templates.copying import copy
from ...templates.determinism import decline_if_deterministic_on_gpu
from ...templates.elementwise import elementwise
from ...templates.operands import Pointer
from ...templates.reduction import reduced_shape
from .chunks import order_along
from .keys import row_starts
from .rows import Allocate, Ordered, as_rows, empty_ordered, sort_rows, sort_scratch
from .searching import bisect
from .selecting import select_rows, select_scratch

Results = tuple[Array, ...]  # Values and positions.


def _row_length(x: Array, dim: int) -> Stated:
    return {"row_length": x.shape[wrap_dim(dim, x.ndim)] if x.ndim else 1}


states_facts("sort")(lambda x, dim=-1, *_, **__: _row_length(x, dim))
states_facts("topk", "kthvalue")(lambda x, k, dim, *_, **__: _row_length(x, dim) | {"k": k})


@op("sort", "sort.stable")
def sort(x: Array, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Results:
    dim = wrap_dim(dim, x.ndim)
    size = _length(x, dim)

    def sort_chunk(rows: Array, allocate: Allocate) -> Ordered:
        return sort_rows(rows, descending, allocate=allocate)

    return tuple(
        order_along(sort_chunk, x, dim, size, sort_scratch(x.dtype, size, size), preserved_strides(x))
    )


@op("topk", dtypes=NUMERIC)
def topk(x: Array, k: int, dim: int, largest: bool, is_sorted: bool) -> Results:
    dim = wrap_dim(dim, x.ndim)
    size = _length(x, dim)
    require(0 <= k <= size if x.ndim else k == 1)

    def select(rows: Array, allocate: Allocate) -> Ordered:
        return select_rows(rows, k, largest, allocate)

    return tuple(
        order_along(select, x, dim, k, select_scratch(x.dtype, x.numel // max(size, 1), size, k, largest))
    )


def _length(x: Array, dim: int) -> int:
    return x.shape[dim] if x.ndim else 1


def _reduced(results: Ordered, x: Array, dim: int, keepdim: bool) -> Results:
    return tuple(each.view(*reduced_shape(x.shape, [dim], keepdim)) for each in results)


@op("kthvalue", dtypes=NUMERIC)
def kthvalue(x: Array, k: int, dim: int, keepdim: bool) -> Results:
    decline_if_deterministic_on_gpu()
    dim = wrap_dim(dim, x.ndim)
    size = _length(x, dim)
    require(1 <= k <= size)
    count = min(k, size + 1 - k)  # From the nearer end.
    descending = count < k

    def last_of_the_best(rows: Array, allocate: Allocate) -> Ordered:
        best, last = select_rows(rows, count, descending, allocate), empty_ordered(rows, 1, allocate)
        for target, source in zip(last, best, strict=True):
            copy(target, source.narrow(1, count - 1, 1))
        return last

    scratch = select_scratch(x.dtype, x.numel // size, size, count, descending) + count * (
        x.dtype.itemsize + 8
    )
    return _reduced(order_along(last_of_the_best, x, dim, 1, scratch), x, dim, keepdim)


@triton.jit
def _is_number(element, unused):
    return element == element


@triton.jit
def _middle(row_start, values_ptr, positions_ptr, size, steps, SKIPS_NAN: tl.constexpr, active):
    """The lower median of a sorted row, or its first NaN."""
    numbers = bisect(values_ptr, row_start, size, steps, row_start, _is_number, active)
    rank = tl.maximum(numbers - 1, 0) // 2
    if not SKIPS_NAN:
        rank = tl.where(numbers < size, numbers, rank)
    at = row_start + rank
    return tl.load(values_ptr + at, active), tl.load(positions_ptr + at, active)


def _medians(rows: Array, allocate: Allocate, skips_nan: bool) -> Ordered:
    size, results = rows.shape[1], empty_ordered(rows, 1, allocate)
    ordered = map(Pointer, sort_rows(rows, allocate=allocate))
    elementwise(_middle, results, row_starts(rows), *ordered, size, size.bit_length(), skips_nan)
    return results


def _medians_along(x: Array, dim: int, keepdim: bool, skips_nan: bool) -> Results:
    decline_if_deterministic_on_gpu()
    dim = wrap_dim(dim, x.ndim)
    require(size := _length(x, dim))
    scratch = sort_scratch(x.dtype, size, size) + size * (x.dtype.itemsize + 8)
    return _reduced(order_along(partial(_medians, skips_nan=skips_nan), x, dim, 1, scratch), x, dim, keepdim)


def _median_of_all(x: Array, skips_nan: bool) -> Array:
    require(x.numel, "empty tensor")
    return _medians(as_rows(x, -1).view(1, x.numel), empty, skips_nan).values.view()


@op("median.dim", dtypes=NUMERIC)
def median_along(x: Array, dim: int, keepdim: bool) -> Results:
    return _medians_along(x, dim, keepdim, skips_nan=False)


@op("nanmedian.dim", dtypes=NUMERIC)
def nanmedian_along(x: Array, dim: int, keepdim: bool) -> Results:
    return _medians_along(x, dim, keepdim, skips_nan=True)


@op("median", dtypes=NUMERIC)
def median(x: Array) -> Array:
    return _median_of_all(x, skips_nan=False)


@op("nanmedian", dtypes=NUMERIC)
def nanmedian(x: Array) -> Array:
    return _median_of_all(x, skips_nan=True)
