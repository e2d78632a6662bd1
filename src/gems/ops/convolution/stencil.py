"""A depthwise convolution as a stencil: an output is a weighted sum of shifted reads of its own channel.

The input is read where it lies, without padding. A tile has pixels along its rows and channels along its
columns. Where the input is planar and each tap reads a plane in order, it has planes along its rows and
pixels along its columns instead.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...language.blocks import unravel, widen
from ...language.combiners import plus
from ...meta.array import Array
from ...meta.dtypes import opmath
from ...meta.shapes import cdiv, contiguous_strides
from ...plan.builder import empty
from ...plan.launch import launch
from ...templates.epilogue import Epilogue, epilogue_argument, store_epilogue
from ...templates.reduction import Reduction, reduce
from ...templates.tile_config import RowTiles
from .axes import ConvAxis, groups_last, select_phase
from .matrices import Matrices, load_tile, offer_epilogue, offsets, store_tile
from .packing import packed

_MOST_UNROLLED = 9
_SMALLEST_PLANE = 16


class _Axis(NamedTuple):
    """As `ConvAxis`. `stride` is the input's."""

    inputs: int
    first: int
    step: int
    dilation: int
    stride: int


class _Geometry(NamedTuple):
    """A launch passes these as a plain tuple, and a kernel names them again."""

    m: Any  # The rows of all tiles together.
    n: Any  # Their columns.
    channels: Any
    axes: Any
    output_counts: Any  # Along each axis, after a 0 for the images.
    tap_counts: Any
    taps: Any  # Their product.
    nearest: Any  # The first tap's offset from a window's origin.
    farthest: Any  # The last tap's.
    span: Any  # The input's.


class _Tile(NamedTuple):
    place: Any  # Among the tiles: down and across.
    rows: Any
    columns: Any
    origins: Any  # Of the windows, in the input.
    pixels: Any  # The outputs' coordinates, the image first.
    channels: Any


@triton.jit
def _locate(geometry, x_rows, PLANAR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX):
    """The program's tile, and whether every read of it stays within the input even without a mask."""
    m, n = geometry.m, geometry.n
    row_tile, column_tile = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(n, COLUMNS)))
    rows, columns = row_tile * ROWS + tl.arange(0, ROWS), column_tile * COLUMNS + tl.arange(0, COLUMNS)
    existing_rows = tl.minimum(rows, m - 1)
    starts = offsets(existing_rows, m, *x_rows, True)
    if PLANAR:  # Clamped for the reason that `offsets` gives.
        pixels, channels = tl.minimum(columns, n)[None, :], (existing_rows % geometry.channels)[:, None]
    else:
        pixels, channels = existing_rows[:, None], columns[None, :]
    lowest = tl.min(starts) + column_tile * COLUMNS + geometry.nearest
    highest = tl.max(starts) + (column_tile + 1) * COLUMNS + geometry.farthest
    origins, coordinates = starts[:, None] + columns[None, :], unravel(pixels, geometry.output_counts)
    tile = _Tile((row_tile, column_tile), rows, columns, origins, coordinates, channels)
    return tile, (lowest >= 0) & (highest <= geometry.span)


@triton.jit
def _read_taps(x_ptr, first, tile, geometry, exists, UNROLLED: tl.constexpr, MASKED: tl.constexpr):
    """What each of some taps multiplies: 0 in the padding, and for pixels that do not exist."""
    BITS: tl.constexpr = tl.int64 if x_ptr.dtype.element_ty == tl.float64 else tl.int32
    values: tl.tuple = ()
    for k in tl.static_range(UNROLLED):
        position, inside, pointer = unravel(first + k, geometry.tap_counts), exists, x_ptr
        for dim in tl.static_range(len(position)):
            axis = _Axis(*geometry.axes[dim])
            shift = axis.first + position[dim] * axis.dilation
            coordinate = tile.pixels[dim + 1] * axis.step + shift
            inside &= (coordinate >= 0) & (coordinate < axis.inputs)
            pointer += shift * axis.stride
        if MASKED:
            x = widen(tl.load(pointer + tile.origins, inside & (tile.columns < geometry.n)[None, :], 0))
        else:  # Reading whole vectors and clearing bits is faster than obeying a mask.
            x = widen(tl.load(pointer + tile.origins))
            x = (x.to(BITS, bitcast=True) & -inside.to(BITS)).to(x.dtype, bitcast=True)
        values += (x,)
    return values


@triton.jit
def _add_taps(total, first, x_ptr, weight_ptr, tile, geometry, in_channels, UNROLLED: tl.constexpr, MASKED):
    values = _read_taps(x_ptr, first, tile, geometry, True, UNROLLED, MASKED)
    for k in tl.static_range(UNROLLED):
        weight = tl.load(weight_ptr + (first + k) * geometry.channels + tile.channels, in_channels, 0)
        total = tl.fma(values[k], widen(weight), total)
    return total


@triton.jit
def _convolve_tile(
    out_ptr, out_rows, out_columns, OUT_COLUMN_MAJOR: tl.constexpr, x_ptr, weight_ptr, bias_ptr, epilogue,
    tile, geometry, PLANAR: tl.constexpr, UNROLLED: tl.constexpr, LOOPS: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    in_rows, in_columns = tile.rows < geometry.m, tile.columns < geometry.n
    in_channels = in_rows[:, None] if PLANAR else in_columns[None, :]
    total = widen(tl.zeros(tile.origins.shape, x_ptr.dtype.element_ty))
    if LOOPS:
        for first in range(0, geometry.taps, UNROLLED):
            total = _add_taps(total, first, x_ptr, weight_ptr, tile, geometry, in_channels, UNROLLED, MASKED)
    else:
        total = _add_taps(total, 0, x_ptr, weight_ptr, tile, geometry, in_channels, UNROLLED, MASKED)
    if bias_ptr is not None:
        total += widen(tl.load(bias_ptr + tile.channels, in_channels))
    if out_ptr is None:
        coordinates = tile.rows[:, None], tile.columns[None, :]
        store_epilogue(epilogue, total, coordinates, in_rows[:, None] & in_columns)
    else:
        row_offsets = offsets(tile.rows, geometry.m, *out_rows, OUT_COLUMN_MAJOR)
        column_offsets = offsets(tile.columns, geometry.n, *out_columns, not OUT_COLUMN_MAJOR)
        store_tile(out_ptr, total, row_offsets, in_rows, column_offsets, in_columns, OUT_COLUMN_MAJOR)


@triton.jit
def _stencil(
    out_ptr, out_rows, out_columns, OUT_COLUMN_MAJOR: tl.constexpr, weight_ptr, bias_ptr, epilogue,
    LOOPS: tl.constexpr, x_ptr, x_rows, geometry, PLANAR: tl.constexpr, UNROLLED: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    geometry = _Geometry(*geometry)
    tile, is_within = _locate(geometry, x_rows, PLANAR, ROWS, COLUMNS, INDEX)
    for MASKED in tl.static_range(2):
        if is_within != MASKED:
            _convolve_tile(
                out_ptr, out_rows, out_columns, OUT_COLUMN_MAJOR, x_ptr, weight_ptr, bias_ptr, epilogue, tile,
                geometry, PLANAR, UNROLLED, LOOPS, MASKED,
            )  # fmt: skip


@triton.jit
def _stencil_gradient(
    sums_ptr, grad_ptr, grad_rows, grad_columns, GRAD_COLUMN_MAJOR: tl.constexpr,
    x_ptr, x_rows, geometry, PLANAR: tl.constexpr, UNROLLED: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Sums over a tile's pixels. `sums` is (tile of pixels, tap, plane or channel)."""
    geometry = _Geometry(*geometry)
    tile, is_within = _locate(geometry, x_rows, PLANAR, ROWS, COLUMNS, INDEX)
    in_rows, in_columns = tile.rows < geometry.m, tile.columns < geometry.n
    row_offsets = offsets(tile.rows, geometry.m, *grad_rows, GRAD_COLUMN_MAJOR)
    column_offsets = offsets(tile.columns, geometry.n, *grad_columns, not GRAD_COLUMN_MAJOR)
    grad = widen(load_tile(grad_ptr, row_offsets, in_rows, column_offsets, in_columns, GRAD_COLUMN_MAJOR))
    if PLANAR:
        part, exists, kept, count = tile.place[1], in_columns[None, :], tile.rows, geometry.m
    else:
        part, exists, kept, count = tile.place[0], in_rows[:, None], tile.columns, geometry.n
    for MASKED in tl.static_range(2):
        if is_within != MASKED:
            for first in range(0, geometry.taps, UNROLLED):
                values = _read_taps(x_ptr, first, tile, geometry, exists, UNROLLED, MASKED)
                sums: tl.tuple = ()
                for k in tl.static_range(UNROLLED):
                    sums += (tl.sum(values[k] * grad, 1 if PLANAR else 0),)
                for k in tl.static_range(UNROLLED):
                    at = (part * geometry.taps + first + k) * count + kept
                    tl.store(sums_ptr + at, sums[k], kept < count)


def convolve_by_stencil(
    out: Array, x: Array, weight: Array, bias: Array | None, phases: Sequence[Sequence[ConvAxis]]
) -> None:
    """The arrays are as for `convolve`."""
    x = packed(groups_last(x)) if len(phases) > 1 else groups_last(x)
    for axes in phases:
        stencil = _Stencil(x, axes)
        outputs, taps = map(groups_last, select_phase(out, weight, axes))
        target, taps = stencil.as_matrix(outputs), packed(taps)
        offer_epilogue(target, [stencil.x, taps, bias], partial(_launch_stencil, stencil, target, taps, bias))


def _launch_stencil(
    stencil: "_Stencil", out: Matrices, taps: Array, bias: Array | None, epilogue: Epilogue | None
) -> None:
    launch(
        _stencil, stencil.row_tiles * stencil.column_tiles, None if epilogue else out.array, out.rows,
        out.columns, out.is_column_major, taps, bias, epilogue_argument(epilogue), stencil.loops,
        *stencil.arguments,
    )  # fmt: skip


def weight_gradient_by_stencil(out: Array, x: Array, grad: Array, axes: Sequence[ConvAxis]) -> None:
    """The arrays are as for `weight_gradient`."""
    out, x, grad = groups_last(out).select(0), groups_last(x), groups_last(grad)
    stencil, (images, *_, channels) = _Stencil(x, axes), x.shape
    parts, planes = (stencil.column_tiles, images) if stencil.is_planar else (stencil.row_tiles, 1)
    sums, source = empty((parts, *out.shape[:-1], planes, channels), opmath(x.dtype)), stencil.as_matrix(grad)
    launch(
        _stencil_gradient, stencil.row_tiles * stencil.column_tiles, sums, grad, source.rows, source.columns,
        source.is_column_major, *stencil.arguments,
    )  # fmt: skip
    reduce(Reduction(plus, [0], [sums.dtype]), out, [sums], [0, sums.ndim - 2])


class _Stencil:
    """What both kernels are told about the windows of `x`, which is (image, *pixel, channel)."""

    def __init__(self, x: Array, axes: Sequence[ConvAxis]) -> None:
        self.is_planar = _reads_planes_in_order(x, axes)
        x = _with_plain_strides(x.movedim(-1, 1)).movedim(1, -1) if self.is_planar else packed(x)
        (images, *sizes, channels), (image_stride, *strides, channel_stride) = x.shape, x.strides
        windows = [
            _Axis(size, axis.first, axis.step, axis.dilation, stride)
            for size, axis, stride in zip(sizes, axes, strides, strict=True)
        ]
        outputs, tap_counts = [len(axis.outputs) for axis in axes], [len(axis.taps) for axis in axes]
        steps = [image_stride, *(axis.step * axis.stride for axis in windows), channel_stride]
        origins = self.as_matrix(x.as_strided((images, *outputs, channels), steps))
        (_, m, n), taps = origins.shape, math.prod(tap_counts)
        nearest = sum(axis.first * axis.stride for axis in windows)
        reach = sum(
            (k - 1) * axis.dilation * axis.stride for k, axis in zip(tap_counts, windows, strict=True)
        )
        geometry = _Geometry(
            m, n, channels, windows, (0, *outputs), tap_counts, taps, nearest, nearest + reach, x.span
        )

        rows, columns = RowTiles.look_up("stencil", elements=m * n).shape(n)
        self.row_tiles, self.column_tiles = cdiv(m, rows), cdiv(n, columns)
        unrolled = max(k for k in range(1, _MOST_UNROLLED + 1) if taps % k == 0)
        self.x, self.loops = x, taps > unrolled
        self.arguments = x, origins.rows, geometry, self.is_planar, unrolled, rows, columns

    def as_matrix(self, images: Array) -> Matrices:
        if self.is_planar:
            return Matrices(images.movedim(-1, 1).unsqueeze(0), 2)
        return Matrices(images.unsqueeze(0), images.ndim - 1)


def _reads_planes_in_order(x: Array, axes: Sequence[ConvAxis]) -> bool:
    """Whether neighbouring outputs, even from the end of one row to the next, read neighbours in memory."""
    outputs = tuple(len(axis.outputs) for axis in axes)
    return (
        x.movedim(-1, 1).is_contiguous
        and all(axis.step == 1 for axis in axes)
        and outputs[1:] == x.shape[2:-1]
        and math.prod(outputs) >= _SMALLEST_PLANE
    )


def _with_plain_strides(x: Array) -> Array:
    """A contiguous array may have any stride along a dimension of size 1."""
    return x.as_strided(x.shape, contiguous_strides(x.shape))
