"""The maxima of windows and their gradient, on dense images that are planar or have channels last.

A tile has pixels along one axis and planes along the other, so all planes share the work on windows.
"""

import math
from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...language.blocks import store, unravel, widen
from ...meta.array import Array
from ...meta.shapes import cdiv
from ...plan.launch import launch
from ...templates.tile_config import RowTiles
from .windows import PoolAxis

_UNSPECIALISED = ["m", "input_sizes", "output_sizes", "axes", "loop_sizes", "loop_length"]


@triton.jit
def _locate(
    m,
    n,
    pixels,
    source_pixels,
    PLANAR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
):
    """A tile's offsets, mask and pixels; and in the source, its planes' offsets and the stride of pixels."""
    row_tile, column_tile = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(n, COLUMNS)))
    rows = (row_tile * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (column_tile * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    if PLANAR:
        pixel, planes, pixel_stride = tl.minimum(columns, n), rows * source_pixels, 1
    else:
        pixel, planes, pixel_stride = (
            tl.minimum(rows, m) % pixels,
            rows // pixels * source_pixels * n + columns,
            n,
        )
    return rows * n + columns, (rows < m) & (columns < n), pixel, planes, pixel_stride


@triton.jit
def _locate_tap(step, pixel_stride, window):
    """How many pixels a tap lies from its window's corner, and its offset in the plane.

    A tap beyond the image reads the last one within it again, which changes nothing and needs no mask.
    """
    corner, reaches, input_sizes, axes, loop_sizes = window
    tap, shift = unravel(step, loop_sizes), tl.zeros_like(corner)
    for dim in tl.static_range(len(axes)):
        shift = shift * input_sizes[dim] + tl.minimum(tap[dim] * PoolAxis(*axes[dim]).dilation, reaches[dim])
    return shift, (corner + shift) * pixel_stride


@triton.jit
def _take_tap(best, argmax, shift, offset, x_ptrs, readable, LOWEST: tl.constexpr):
    value = widen(tl.load(x_ptrs + offset, readable, LOWEST))
    wins = (value > best) | (value != value)
    return tl.where(wins, value, best), tl.where(wins, shift, argmax)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def max_pool(
    out_ptr, indices_ptr, x_ptr, m, n, pixels, source_pixels, input_sizes, output_sizes, axes, loop_sizes,
    loop_length, LOWEST: tl.constexpr, UNROLLED: tl.constexpr, PLANAR: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Of equal values the first wins, and of NaNs the last. `UNROLLED` is 0, or else `loop_length`."""
    offsets, active, pixel, planes, pixel_stride = _locate(
        m, n, pixels, source_pixels, PLANAR, ROWS, COLUMNS, INDEX
    )
    position, corner, has_taps = unravel(pixel, output_sizes), tl.zeros_like(pixel), True
    reaches: tl.tuple = ()  # From the first tap within the image to the last.
    for dim in tl.static_range(len(axes)):
        axis = PoolAxis(*axes[dim])
        start = position[dim] * axis.step // axis.denominator - axis.padding
        start += tl.cdiv(tl.maximum(-start, 0), axis.dilation) * axis.dilation
        end = tl.cdiv(position[dim] * axis.step + axis.span, axis.denominator) - axis.padding
        length = tl.minimum(end, input_sizes[dim]) - start
        corner, has_taps = corner * input_sizes[dim] + start, (length > 0) & has_taps
        reaches += ((length - 1) // axis.dilation * axis.dilation,)

    best = widen(tl.full((ROWS, COLUMNS), LOWEST, x_ptr.dtype.element_ty))
    argmax = tl.zeros((ROWS, COLUMNS), INDEX)  # Counted from the window's corner.
    x_ptrs, readable = x_ptr + planes, active & has_taps
    window = corner, reaches, input_sizes, axes, loop_sizes
    if UNROLLED:
        taps: tl.tuple = ()  # Located first, so that the CPU back end takes them all in one loop.
        for step in tl.static_range(UNROLLED):
            taps += (_locate_tap(step, pixel_stride, window),)
        for step in tl.static_range(UNROLLED):
            best, argmax = _take_tap(best, argmax, *taps[step], x_ptrs, readable, LOWEST)
    else:
        for step in range(loop_length):
            tap = _locate_tap(step, pixel_stride, window)
            best, argmax = _take_tap(best, argmax, *tap, x_ptrs, readable, LOWEST)
    store(out_ptr + offsets, best, active)
    store(indices_ptr + offsets, corner + argmax, active)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def max_pool_gradient(
    out_ptr, indices_ptr, grad_ptr, m, n, pixels, source_pixels, input_sizes, output_sizes, axes, loop_sizes,
    loop_length, PLANAR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Each input pixel sums the gradients of the windows whose maximum it is, so no atomics are needed."""
    offsets, active, pixel, planes, pixel_stride = _locate(
        m, n, pixels, source_pixels, PLANAR, ROWS, COLUMNS, INDEX
    )
    coordinates, corner = unravel(pixel, input_sizes), tl.zeros_like(pixel)
    lengths = ()
    for dim in tl.static_range(len(axes)):
        axis = PoolAxis(*axes[dim])
        padded = coordinates[dim] + axis.padding
        first = tl.maximum(padded * axis.denominator - axis.span + axis.step, 0) // axis.step
        end = tl.minimum(tl.cdiv((padded + 1) * axis.denominator, axis.step), output_sizes[dim])
        corner = corner * output_sizes[dim] + first
        lengths += (end - first,)  # type: ignore[assignment]

    total = widen(tl.zeros((ROWS, COLUMNS), grad_ptr.dtype.element_ty))
    for step in range(loop_length):
        window, shift, inside = unravel(step, loop_sizes), tl.zeros((), INDEX), active
        for dim in tl.static_range(len(axes)):
            shift = shift * output_sizes[dim] + window[dim]
            inside &= window[dim] < lengths[dim]
        at = planes + (corner + shift) * pixel_stride
        is_argmax = tl.load(indices_ptr + at, inside, -1) == pixel
        total += tl.where(is_argmax, widen(tl.load(grad_ptr + at, inside, 0)), 0)
    store(out_ptr + offsets, total, active)


def over_pixels(
    kernel: JITFunction, out: Array, indices: Array, source: Array, axes: Sequence[PoolAxis],
    loop_sizes: Sequence[int], *constants: Any,
) -> None:  # fmt: skip
    """Launches one of these kernels; `loop_sizes` are the counts of its loop along each axis."""
    pixels, source_pixels = (math.prod(each.shape[-len(axes) :]) for each in (out, source))
    is_planar = out.is_contiguous and source.is_contiguous
    n = pixels if is_planar else out.shape[-len(axes) - 1]
    m, tiles = out.numel // n, RowTiles.look_up("max_pool", layout="planar" if is_planar else "channels_last")
    rows, columns = tiles.shape(n)
    launch(
        kernel, cdiv(m, rows) * cdiv(n, columns), out, indices, source, m, n, pixels, source_pixels,
        [axis.inputs for axis in axes], [axis.outputs for axis in axes], list(axes), loop_sizes,
        math.prod(loop_sizes), *constants, is_planar, rows, columns, **tiles.launch_options,
    )  # fmt: skip
