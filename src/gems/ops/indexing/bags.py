"""Sums, means and maxima over bags of a table's rows."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...language.blocks import store, widen
from ...language.combiners import plus
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...meta.shapes import cdiv
from ...plan.builder import empty, on_cpu
from ...plan.launch import launch
from ...templates.copying import cast, contiguous, full
from ...templates.determinism import decline_if_deterministic_on_gpu
from ...templates.elementwise import elementwise, for_each
from ...templates.indexed_view import elements_along
from ...templates.reduction import Reduction, reduce
from ...templates.scattering import scatter
from ...templates.tile_config import RowTiles
from .counting import segment_of_each
from .embedding import table_gradient
from .slices import index_select
from .updates import INDICES

MODES = SUM, MEAN, MAX = range(3)


@triton.jit
def _reduce_bags(
    out_ptr, sizes_ptr, argmax_ptr, table_ptr, indices_ptr, offsets_ptr, scales_ptr, table_strides,
    bags, count, rows, width, padding_idx, IS_MEAN: tl.constexpr, EMPTY_ARGMAX: tl.constexpr,
    COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """With `argmax_ptr` it takes the maximum."""
    program, column_tiles = tl.program_id(0).to(INDEX), tl.maximum(tl.cdiv(width, COLUMNS), 1)
    bag, column = program // column_tiles, program % column_tiles * COLUMNS + tl.arange(0, COLUMNS)
    first = tl.load(offsets_ptr + bag)
    end = tl.load(offsets_ptr + bag + 1, bag + 1 < bags, count)
    is_inside = (first >= 0) & (first <= end) & (end <= count)
    tl.device_assert(is_inside & ((bag > 0) | (first == 0)), "offsets must ascend from 0 within the indices")

    total = widen(tl.zeros((COLUMNS,), table_ptr.dtype.element_ty))
    argmax, size = tl.full((COLUMNS,), EMPTY_ARGMAX, INDEX), tl.zeros((), INDEX)
    for position in range(first.to(INDEX), tl.where(is_inside, end, first).to(INDEX)):
        index = tl.load(indices_ptr + position)
        is_valid = (index >= 0) & (index < rows)
        tl.device_assert(is_valid, "index out of range")
        is_counted = is_valid & (index != padding_idx)
        row_ptr = table_ptr + index.to(INDEX) * table_strides[0]
        row = widen(tl.load(row_ptr + column * table_strides[1], is_counted & (column < width), 0))
        if argmax_ptr is not None:
            wins = is_counted & ((size == 0) | (row > total))
            total, argmax = tl.where(wins, row, total), tl.where(wins, index.to(INDEX), argmax)
        elif scales_ptr is not None:
            total = tl.fma(row, widen(tl.load(scales_ptr + position, is_counted, 0)), total)
        else:
            total += row
        size += is_counted.to(INDEX)

    if IS_MEAN:
        total = libdevice.div_rn(total, tl.maximum(size, 1).to(total.dtype))
    store(out_ptr + bag * width + column, total, column < width)
    store(sizes_ptr + bag, size, program % column_tiles == 0)
    if argmax_ptr is not None:
        store(argmax_ptr + bag * width + column, argmax, column < width)


@triton.jit
def _assert_equal(x, y, active):
    tl.device_assert((x == y) | ~active, "the last offset is not the number of indices")


@triton.jit
def _scaled(grad, scale, INVERTS: tl.constexpr):
    return grad * (libdevice.div_rn(tl.full((), 1, grad.dtype), scale.to(grad.dtype)) if INVERTS else scale)


@triton.jit
def _unless_empty(argmax, size):
    return tl.where(size > 0, argmax, -1)


@triton.jit
def _product_unless_padding(grad, row, index, padding_idx):
    return tl.where(index == padding_idx, 0, grad * row)


def _bag_of_each(indices: Array, offsets: Array, bags: int) -> Array:
    return segment_of_each(indices.numel, offsets.narrow(0, 1, max(bags - 1, 0)), indices.dtype)


def _saved_or_found(bag_of_each: Array, grad: Array, indices: Array, offsets: Array) -> Array:
    for each in bag_of_each, indices, offsets:
        require(each.ndim == 1 and each.is_contiguous and each.dtype in INDICES)
    require(grad.ndim == 2 and offsets.numel >= grad.shape[0] and bag_of_each.numel in (0, indices.numel))
    return bag_of_each if bag_of_each.numel else _bag_of_each(indices, offsets, grad.shape[0])


def _forward(for_backward: bool) -> Callable[..., tuple[Array, ...]]:
    def plan(
        table: Array, indices: Array, offsets: Array, scale_grad_by_freq: bool, mode: int, sparse: bool,
        scales: Array | None, include_last_offset: bool, padding_idx: int,
    ) -> tuple[Array, ...]:  # fmt: skip
        require((table.ndim, indices.ndim, offsets.ndim) == (2, 1, 1) and mode in MODES)
        require({indices.dtype, offsets.dtype} <= INDICES)
        require(not scales or (mode, scales.dtype, scales.shape) == (SUM, table.dtype, indices.shape))
        integer = torch.promote_types(indices.dtype, offsets.dtype)
        indices, offsets = (contiguous(cast(each, integer)) for each in (indices, offsets))
        bags, (rows, width) = offsets.numel - include_last_offset, table.shape
        require(bags > 0, "empty tensor")
        if include_last_offset and on_cpu():  # torch's kernels disagree on any other last offset.
            for_each(_assert_equal, (), offsets.select(0, bags), indices.numel)

        out = empty([bags, width], table.dtype)
        has_one_size_per_bag = on_cpu() and (for_backward or mode != SUM)
        sizes = (
            empty([bags], integer)
            if has_one_size_per_bag or not include_last_offset
            else full([bags + 1], 0, integer)
        )
        argmax = empty([bags, width], integer) if mode == MAX else None
        tiles = RowTiles.look_up("embedding_bag", width=width)
        columns = tiles.columns(width)
        launch(
            _reduce_bags, bags * max(cdiv(width, columns), 1), out, sizes, argmax, table, indices, offsets,
            scales and contiguous(scales), table.strides, bags, indices.numel, rows, width, padding_idx,
            mode == MEAN, 0 if on_cpu() else -1, columns, **tiles.launch_options,
        )  # fmt: skip

        # The other results have torch's shapes. Its fast path for sums on a CPU makes no bag numbers.
        has_unit_strides = table.strides[1] == 1 and (not scales or scales.strides[0] == 1)
        is_fast_path = (
            on_cpu() and mode == SUM and has_unit_strides and table.dtype != torch.float64 and padding_idx < 0
        )
        bag_of_each = empty([0], integer) if is_fast_path else _bag_of_each(indices, offsets, bags)
        return out, bag_of_each, sizes, argmax or (sizes if on_cpu() else empty([0], integer))

    return plan


op("_embedding_bag", dtypes=FLOATS)(_forward(for_backward=True))
op("_embedding_bag_forward_only", dtypes=FLOATS)(_forward(for_backward=False))


@op("_embedding_bag_dense_backward", dtypes=FLOATS)
def dense_backward(
    grad: Array, indices: Array, bag_of_each: Array, sizes: Array, argmax: Array, rows: int,
    scale_grad_by_freq: bool, mode: int, scales: Array | None, padding_idx: int,
) -> Array:  # fmt: skip
    require(grad.ndim == 2 and mode in MODES and indices.ndim == 1 and indices.dtype in INDICES)
    require(not scales or (mode, scales.dtype, scales.shape) == (SUM, grad.dtype, indices.shape))
    if mode == MAX:
        decline_if_deterministic_on_gpu()
        require(argmax.shape == grad.shape and sizes.ndim == 1 and sizes.numel >= grad.shape[0])
        out, targets = full([rows, grad.shape[1]], 0, grad.dtype), empty(argmax.shape, argmax.dtype)
        elementwise(_unless_empty, targets, argmax, sizes.narrow(0, 0, grad.shape[0]).unsqueeze(1))
        scatter(elements_along(out, 0, targets), grad, "sum")
        return out
    require(not (scale_grad_by_freq and on_cpu()), "torch counts frequencies in its own way")
    require(bag_of_each.shape == indices.shape)
    row_grads = index_select(grad, 0, bag_of_each)
    if scale := index_select(sizes, 0, bag_of_each) if mode == MEAN else scales:
        unscaled, row_grads = row_grads, empty(row_grads.shape, opmath(grad.dtype))
        elementwise(_scaled, row_grads, unscaled, scale.unsqueeze(1), mode == MEAN)
    return table_gradient(row_grads, indices, rows, padding_idx, scale_grad_by_freq, grad.dtype)


@op("_embedding_bag_backward", dtypes=FLOATS)
def backward(
    grad: Array, indices: Array, offsets: Array, bag_of_each: Array, sizes: Array, argmax: Array, rows: int,
    scale_grad_by_freq: bool, mode: int, sparse: bool, scales: Array | None, padding_idx: int,
) -> Array:  # fmt: skip
    require(not sparse, "sparse gradient")
    bag_of_each = _saved_or_found(bag_of_each, grad, indices, offsets)
    return dense_backward(
        grad, indices, bag_of_each, sizes, argmax, rows, scale_grad_by_freq, mode, scales, padding_idx
    )


@op("_embedding_bag_per_sample_weights_backward", dtypes=FLOATS)
def scales_backward(
    grad: Array, table: Array, indices: Array, offsets: Array, bag_of_each: Array, mode: int, padding_idx: int
) -> Array:
    require(mode == SUM and grad.ndim == table.ndim == 2)
    require((grad.dtype, grad.shape[1]) == (table.dtype, table.shape[1]))
    bag_of_each = _saved_or_found(bag_of_each, grad, indices, offsets)
    out = empty(indices.shape, grad.dtype)
    operands = [index_select(grad, 0, bag_of_each), index_select(table, 0, indices), indices.unsqueeze(1)]
    reduce(
        Reduction(plus, [0], [opmath(grad.dtype)], _product_unless_padding),
        out,
        [*operands, padding_idx],
        [1],
    )
    return out
