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
from ...meta.shapes import cdiv, fit
from ...plan.launch import launch, tiles
from .windows import Windows

_UNSPECIALISED = ["m", "sizes", "counts", "windows", "turns", "turn_count"]


@triton.jit
def _locate(
    m, n, pixels, others, PLANAR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr
):
    """A tile's offsets, mask and pixels, and its planes and pixel step in an image of `others` pixels."""
    row_tile, column_tile = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(n, COLUMNS)))
    rows = (row_tile * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (column_tile * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    if PLANAR:
        pixel, planes, step = tl.minimum(columns, n), rows * others, 1
    else:
        pixel, planes, step = tl.minimum(rows, m) % pixels, rows // pixels * others * n + columns, n
    return rows * n + columns, (rows < m) & (columns < n), pixel, planes, step


@triton.jit(do_not_specialize=_UNSPECIALISED)
def maxima(
    out_ptr, indices_ptr, x_ptr, m, n, pixels, others, sizes, counts, windows, turns, turn_count,
    LOWEST: tl.constexpr, PLANAR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
):  # fmt: skip
    """Of equal values the first wins, and of NaNs the last."""
    offsets, active, pixel, planes, step = _locate(m, n, pixels, others, PLANAR, ROWS, COLUMNS, INDEX)
    window, corner = unravel(pixel, counts), tl.zeros_like(pixel)
    lengths = ()
    for dim in tl.static_range(len(sizes)):
        stride, reach, unit, padding, dilation = windows[dim]
        start = window[dim] * stride // unit - padding
        start += tl.cdiv(tl.maximum(-start, 0), dilation) * dilation
        end = tl.minimum(tl.cdiv(window[dim] * stride + reach, unit) - padding, sizes[dim])
        corner = corner * sizes[dim] + start
        lengths += (end - start,)  # type: ignore[assignment]

    best = widen(tl.full((ROWS, COLUMNS), LOWEST, x_ptr.dtype.element_ty))
    winner = tl.zeros((ROWS, COLUMNS), INDEX)
    for turn in range(turn_count):
        tap, shift, inside = unravel(turn, turns), tl.zeros((), INDEX), active
        for dim in tl.static_range(len(sizes)):
            shift = shift * sizes[dim] + tap[dim] * windows[dim][4]
            inside &= tap[dim] * windows[dim][4] < lengths[dim]
        value = widen(tl.load(x_ptr + (planes + (corner + shift) * step), inside, LOWEST))
        wins = (value > best) | (value != value)
        best, winner = tl.where(wins, value, best), tl.where(wins, shift, winner)
    store(out_ptr + offsets, best, active)
    store(indices_ptr + offsets, corner + winner, active)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def gathered_gradient(
    out_ptr, indices_ptr, grad_ptr, m, n, pixels, others, sizes, counts, windows, turns, turn_count,
    PLANAR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Each pixel asks the windows around it whether it won there."""
    offsets, active, pixel, planes, step = _locate(m, n, pixels, others, PLANAR, ROWS, COLUMNS, INDEX)
    place, corner = unravel(pixel, sizes), tl.zeros_like(pixel)
    lengths = ()
    for dim in tl.static_range(len(sizes)):
        stride, reach, unit, padding, _ = windows[dim]
        first = tl.maximum((place[dim] + padding) * unit - reach + stride, 0) // stride
        end = tl.minimum(tl.cdiv((place[dim] + padding + 1) * unit, stride), counts[dim])
        corner = corner * counts[dim] + first
        lengths += (end - first,)  # type: ignore[assignment]

    total = widen(tl.zeros((ROWS, COLUMNS), grad_ptr.dtype.element_ty))
    for turn in range(turn_count):
        window, shift, inside = unravel(turn, turns), tl.zeros((), INDEX), active
        for dim in tl.static_range(len(sizes)):
            shift = shift * counts[dim] + window[dim]
            inside &= window[dim] < lengths[dim]
        at = planes + (corner + shift) * step
        won = tl.load(indices_ptr + at, inside, -1) == pixel
        total += tl.where(won, widen(tl.load(grad_ptr + at, inside, 0)), 0)
    store(out_ptr + offsets, total, active)


def over_pixels(
    kernel: JITFunction, out: Array, indices: Array, source: Array, axes: Sequence[Windows],
    turns: Sequence[int], *constants: Any,
) -> None:  # fmt: skip
    """Launches one of these kernels; `turns` are the counts of its loop along each axis."""
    pixels, others = (math.prod(each.shape[-len(axes) :]) for each in (out, source))
    is_planar = out.is_contiguous and source.is_contiguous
    n = pixels if is_planar else out.shape[-len(axes) - 1]
    m, config = out.numel // n, tiles("max_pool", layout="planar" if is_planar else "channels_last")
    columns = fit(n, config.pop("MIN_COLUMNS"), config.pop("MAX_COLUMNS"))
    rows = config.pop("BLOCK") // columns
    launch(
        kernel, cdiv(m, rows) * cdiv(n, columns), out, indices, source, m, n, pixels, others,
        [axis.inputs for axis in axes], [axis.outputs for axis in axes], [axis[2:] for axis in axes],
        turns, math.prod(turns), *constants, is_planar, rows, columns, **config,
    )  # fmt: skip
