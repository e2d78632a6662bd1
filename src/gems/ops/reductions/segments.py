"""Reductions over consecutive segments of one dimension, and their gradients.

The data is seen as [outer, size, inner], and each of the outer rows has bounds of its own. A program takes a
few segments in turn, and steps along each in tiles of `ROWS` x `COLUMNS`.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...dispatch.registry import op
from ...language import libdevice
from ...language.blocks import reduce_with, store, unravel, widen
from ...language.combiners import larger, plus, smaller, times
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...meta.shapes import Shape, cdiv, with_size, wrap_dim
from ...meta.symbolic import maximum
from ...plan.builder import empty
from ...plan.launch import launch
from ...plan.number import number
from ...templates.checking import require_of_all
from ...templates.copying import contiguous, fill, full
from ...templates.reduction import Reduction
from ...templates.scan import scan
from ...templates.tile_config import RowTiles
from ..indexing.updates import INDICES
from ..pointwise.formulas import NAN, rounded

# By name: the combiner and its identity.
_REDUCTIONS = {
    "sum": (plus, 0.0),
    "mean": (plus, 0.0),
    "prod": (times, 1.0),
    "max": (larger, -math.inf),
    "min": (smaller, math.inf),
}


@dataclass(frozen=True, kw_only=True)
class _SegmentTiles(RowTiles):
    segments: int  # For each program.


class _Sizes(NamedTuple):
    """A launch passes these as a plain tuple, and a kernel names them again."""

    size: Any
    segments: Any  # In each outer row.
    tile_counts: Any  # Of the outer rows, the segments and the columns.
    segments_each: Any


@triton.jit
def _share(sizes, COLUMNS: tl.constexpr, INDEX: tl.constexpr):
    """A program's outer row, its range of segments, and its columns. A single column is a scalar."""
    outer, group, tile = unravel(tl.program_id(0).to(INDEX), sizes.tile_counts)
    first = group * sizes.segments_each
    column = tile if COLUMNS == 1 else tile * COLUMNS + tl.arange(0, COLUMNS)
    return outer, first, tl.minimum(first + sizes.segments_each, sizes.segments), column


@triton.jit
def _extent(bounds_ptr, outer, segment, sizes):
    """A segment's first row and its end, counted through all outer rows."""
    bounds_ptr += outer * (sizes.segments + 1) + segment
    start, end = tl.load(bounds_ptr), tl.load(bounds_ptr + 1)
    is_valid = (start >= 0) & (start <= end) & (end <= sizes.size)
    tl.device_assert(is_valid, "segment out of range")
    base = outer * sizes.size
    start, end = tl.where(is_valid, start, 0), tl.where(is_valid, end, 0)
    return base + start.to(base.dtype), base + end.to(base.dtype)


@triton.jit
def _tile(start, end, column, row_stride, ROWS: tl.constexpr):
    """The offsets and the mask of the rows from `start` on."""
    row = start + tl.arange(0, ROWS)
    if len(column.shape) == 0:
        offsets, active = row * row_stride + column, row < end
    else:
        offsets, active = row[:, None] * row_stride + column, (row < end)[:, None] & (column < row_stride)
    return offsets, active


@triton.jit
def _reduce_segments(
    out_ptr, x_ptr, bounds_ptr, sizes, row_stride, initial,
    IS_MEAN: tl.constexpr, HAS_INITIAL: tl.constexpr, COMBINE: tl.constexpr, IDENTITY: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    sizes = _Sizes(*sizes)
    outer, first, last, column = _share(sizes, COLUMNS, INDEX)
    initial = rounded(initial, x_ptr.dtype.element_ty)
    for segment in range(first, last):
        start, end = _extent(bounds_ptr, outer, segment, sizes)
        totals = tl.full((ROWS,) if COLUMNS == 1 else (ROWS, COLUMNS), IDENTITY, initial.dtype)
        for row in range(start, end, ROWS):
            offsets, active = _tile(row, end, column, row_stride, ROWS)
            totals = COMBINE(totals, widen(tl.load(x_ptr + offsets, active, IDENTITY)))
        total = COMBINE(reduce_with(totals, 0, COMBINE), initial)
        if IS_MEAN:  # Without an initial value, an empty segment's is 0 / 0.
            total = _divided(total, tl.maximum(end - start, 1) if HAS_INITIAL else end - start)
        at = (outer * sizes.segments + segment) * row_stride + column
        store(out_ptr + at, total, column < row_stride)


@triton.jit
def _divided(x, count):
    return libdevice.div_rn(x, count.to(x.dtype))


@triton.jit
def _is_extreme(x, result):
    return (x == result) | (x != x)


@triton.jit
def _count_extremes(x_ptr, start, end, column, row_stride, result, ROWS: tl.constexpr):
    count = tl.zeros(column.shape, tl.int32)
    for row in range(start, end, ROWS):
        offsets, active = _tile(row, end, column, row_stride, ROWS)
        x = widen(tl.load(x_ptr + offsets, active))
        count += tl.sum((active & _is_extreme(x, result)).to(tl.int32), 0)
    return count


@triton.jit
def _factors(x_ptr, start, end, column, row_stride, initial, ROWS: tl.constexpr):
    """The product of the factors that can be divided out again, and how many others are 0 and NaN."""
    product = tl.full(column.shape, 1, initial.dtype) * initial
    zeros, nans = tl.zeros(column.shape, tl.int32), tl.zeros(column.shape, tl.int32)
    for row in range(start, end, ROWS):
        offsets, active = _tile(row, end, column, row_stride, ROWS)
        x = widen(tl.load(x_ptr + offsets, active, 1))
        product *= tl.reduce(tl.where((x == 0) | (x != x), 1, x), 0, times)
        zeros += tl.sum((x == 0).to(tl.int32), 0)
        nans += tl.sum((x != x).to(tl.int32), 0)
    return product, zeros, nans


@triton.jit
def _segment_gradients(
    out_ptr, grad_ptr, results_ptr, x_ptr, bounds_ptr, sizes, row_stride, initial,
    NAME: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    sizes = _Sizes(*sizes)
    outer, first, last, column = _share(sizes, COLUMNS, INDEX)
    initial = rounded(initial, x_ptr.dtype.element_ty)
    for segment in range(first, last):
        start, end = _extent(bounds_ptr, outer, segment, sizes)
        at, exists = (outer * sizes.segments + segment) * row_stride + column, column < row_stride
        grad, result = widen(tl.load(grad_ptr + at, exists)), widen(tl.load(results_ptr + at, exists))
        if NAME == "mean":
            grad = _divided(grad, end - start)
        elif NAME == "prod":
            product, zeros, nans = _factors(x_ptr, start, end, column, row_stride, initial, ROWS)
        elif NAME != "sum":  # torch shares a gradient among equal extremes only if it is positive.
            count = _count_extremes(x_ptr, start, end, column, row_stride, result, ROWS)
            grad = tl.where(grad > 0, _divided(grad, count), grad)

        for row in range(start, end, ROWS):
            offsets, active = _tile(row, end, column, row_stride, ROWS)
            x = widen(tl.load(x_ptr + offsets, active))
            if NAME == "sum" or NAME == "mean":
                own = grad
            elif NAME == "prod":
                is_zero, is_nan = x == 0, x != x
                others = tl.where(zeros > is_zero.to(tl.int32), product * 0, product)
                others = tl.where(nans > is_nan.to(tl.int32), NAN, others)
                own = tl.where(is_zero | is_nan, grad * others, libdevice.div_rn(grad * result, x))
            else:
                own = tl.where(_is_extreme(x, result), grad, 0)
            store(out_ptr + offsets, own, active)


@triton.jit
def _is_valid_length(length, total, size):
    return (length >= 0) & (total == size)


def _bounds(x: Array, axis: int, lengths: Array | None, offsets: Array | None, is_checked: bool) -> Array:
    """Where each segment starts, and where the last one ends."""
    given = offsets or lengths
    require(given and x.ndim and given.dtype in INDICES and given.shape[:-1] == x.shape[:axis])
    assert given
    require(given.ndim == axis + 1)
    if offsets:
        require(offsets.shape[-1])
        return contiguous(offsets)
    count = given.shape[-1]
    bounds = empty([*given.shape[:-1], count + 1], torch.int64)
    fill(bounds.narrow(-1, 0, 1), 0)
    scan(Reduction(plus, [0], [torch.int64]), [bounds.narrow(-1, 1, count)], [given], axis)
    if is_checked:
        require(given.numel)
        require_of_all(_is_valid_length, given, bounds.narrow(-1, count, 1), x.shape[axis])
    return bounds


def _reduced_shape(x: Array, bounds: Array) -> Shape:
    return with_size(x.shape, bounds.ndim - 1, bounds.shape[-1] - 1)


def _launch(kernel: JITFunction, arrays: list[Array], x: Array, bounds: Array, *arguments: Any) -> None:
    """The kernel takes `arrays` first, all contiguous, and `arguments` before its tile's shape."""
    size, segments, inner = x.shape[bounds.ndim - 1], bounds.shape[-1] - 1, math.prod(x.shape[bounds.ndim :])
    config = _SegmentTiles.look_up("segments", inner=inner, length=size // maximum(segments, 1))
    rows, columns = config.shape(inner)
    counts = [math.prod(bounds.shape[:-1]), cdiv(segments, config.segments), cdiv(inner, columns)]
    launch(
        kernel, math.prod(counts), *map(contiguous, [*arrays, x]), bounds,
        _Sizes(size, segments, counts, config.segments), inner, *arguments, rows, columns,
        **config.launch_options,
    )  # fmt: skip


@op("segment_reduce", dtypes=FLOATS)
def segment_reduce(
    x: Array, name: str, *, lengths: Array | None, indices: Array | None, offsets: Array | None, axis: int,
    unsafe: bool, initial: float | None,
) -> Array:  # fmt: skip
    require(name in _REDUCTIONS and not indices)
    bounds = _bounds(x, wrap_dim(axis, x.ndim), lengths, offsets, is_checked=not unsafe)
    (combine, identity), out = _REDUCTIONS[name], empty(_reduced_shape(x, bounds), x.dtype)
    start = number(identity if initial is None else float(initial)).to(x.dtype)
    _launch(_reduce_segments, [out], x, bounds, start, name == "mean", initial is not None, combine, identity)
    return out


@op("_segment_reduce_backward", dtypes=FLOATS)
def segment_reduce_backward(
    grad: Array, results: Array, x: Array, name: str, *, lengths: Array | None, offsets: Array | None,
    axis: int, initial: float | None,
) -> Array:  # fmt: skip
    require(name in _REDUCTIONS and grad.dtype == results.dtype == x.dtype)
    bounds = _bounds(x, wrap_dim(axis, x.ndim), lengths, offsets, is_checked=False)
    require(grad.shape == results.shape == _reduced_shape(x, bounds))
    out = full(x.shape, 0, x.dtype)  # The segments need not cover it.
    start = number(float(initial) if name == "prod" and initial is not None else 1.0).to(x.dtype)
    _launch(_segment_gradients, [out, grad, results], x, bounds, start, name)
    return out
