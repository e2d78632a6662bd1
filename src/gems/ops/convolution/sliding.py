"""A depthwise convolution on channels-last images, for a device that gives each thread its own registers.

A tile has channels along its columns. Each of its rows is a *run* of outputs that are neighbours along the
last axis. Their windows overlap, so an input is loaded once for all the taps along that axis.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...language.blocks import offset_of, repeated, store, unravel, widen
from ...language.combiners import plus
from ...meta.array import Array, Strides
from ...meta.dtypes import opmath
from ...meta.shapes import cdiv
from ...plan.builder import empty
from ...plan.launch import launch
from ...templates.epilogue import Epilogue, epilogue_argument, store_epilogue
from ...templates.reduction import Reduction, reduce
from ...templates.tile_config import TileConfig
from .axes import ConvAxis
from .matrices import Matrices, offer_epilogue

LONGEST_WINDOW = 15  # Along the last axis, whose taps are unrolled.


@dataclass(frozen=True, kw_only=True)
class _SlidingTiles(TileConfig):
    ROWS: int
    CHANNELS: int
    runs: list[int]  # The lengths that a run may have.
    programs: int = 1  # Of the weights' gradient, where each sums many runs.


@dataclass(frozen=True)
class _Window:
    """The kernels' constant `WINDOW`: the last axis. Triton 3.6 needs the fields wrapped."""

    TAPS: tl.constexpr
    STEP: tl.constexpr
    DILATION: tl.constexpr
    RUN: tl.constexpr
    REACH: tl.constexpr  # The inputs that a run spans.


class _Geometry(NamedTuple):
    """A launch passes these as a plain tuple, and a kernel names them again."""

    run_counts: Any  # The images, the outputs along each other axis, and the runs along the last.
    width: Any  # The outputs along the last axis.
    inputs: Any  # Along each axis, as are the next four.
    firsts: Any
    steps: Any
    dilations: Any
    tap_counts: Any
    lines: Any  # The taps along all axes but the last.


@triton.jit
def _read_line(x_ptr, x_strides, geometry, runs, line, channels, in_channels, WINDOW: tl.constexpr):
    """The inputs that the runs' windows span, at one tap of each other axis. Triton drops unused loads."""
    LAST: tl.constexpr = len(runs) - 1
    position = unravel(line * WINDOW.TAPS, geometry.tap_counts)
    at, inside = x_ptr + runs[0] * x_strides[0], runs[0] < geometry.run_counts[0]
    for dim in tl.static_range(LAST - 1):
        index = geometry.firsts[dim] + runs[dim + 1] * geometry.steps[dim]
        index += position[dim] * geometry.dilations[dim]
        inside &= (index >= 0) & (index < geometry.inputs[dim])
        at += index * x_strides[dim + 1]
    first = geometry.firsts[LAST - 1] + runs[LAST] * (WINDOW.RUN * WINDOW.STEP)
    values: tl.tuple = ()
    for k in tl.static_range(WINDOW.REACH):
        exists = inside & (first + k >= 0) & (first + k < geometry.inputs[LAST - 1])
        values += (widen(tl.load(at + (first + k) * x_strides[LAST] + channels, exists & in_channels, 0)),)
    return values


@triton.jit
def _locate_output(geometry, runs, k, channels, in_channels, WINDOW: tl.constexpr):
    """The coordinates and the mask of each run's `k`th output."""
    last = runs[len(runs) - 1] * WINDOW.RUN + k
    exists = (runs[0] < geometry.run_counts[0]) & (last < geometry.width)
    return runs[: len(runs) - 1] + (last, channels), exists & in_channels


@triton.jit(do_not_specialize=["geometry"])
def _slide(
    out_ptr, out_strides, weight_ptr, bias_ptr, epilogue, x_ptr, x_strides, geometry, channel_count,
    WINDOW: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    geometry = _Geometry(*geometry)
    row_tile, column_tile = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(channel_count, CHANNELS)))
    runs = unravel(row_tile * ROWS + tl.arange(0, ROWS)[:, None], geometry.run_counts)
    channels = column_tile * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    in_channels = channels < channel_count
    totals = repeated(widen(tl.zeros((ROWS, CHANNELS), x_ptr.dtype.element_ty)), WINDOW.RUN)
    for line in range(geometry.lines):
        values = _read_line(x_ptr, x_strides, geometry, runs, line, channels, in_channels, WINDOW)
        for tap in tl.static_range(WINDOW.TAPS):
            weights = weight_ptr + (line * WINDOW.TAPS + tap) * channel_count
            weight = widen(tl.load(weights + channels, in_channels, 0))
            added: tl.tuple = ()
            for k in tl.static_range(WINDOW.RUN):
                added += (tl.fma(values[k * WINDOW.STEP + tap * WINDOW.DILATION], weight, totals[k]),)
            totals = added
    bias = 0 if bias_ptr is None else widen(tl.load(bias_ptr + channels, in_channels))
    for k in tl.static_range(WINDOW.RUN):
        at, active = _locate_output(geometry, runs, k, channels, in_channels, WINDOW)
        if out_ptr is None:
            pixel = (row_tile * ROWS + tl.arange(0, ROWS)[:, None]) // geometry.run_counts[len(runs) - 1]
            pixel = pixel * geometry.width + at[len(at) - 2]
            store_epilogue(epilogue, totals[k] + bias, (pixel, channels), active)
        else:
            store(out_ptr + offset_of(at, out_strides), totals[k] + bias, active)


@triton.jit(do_not_specialize=["geometry", "row_tiles", "parts"])
def _slide_gradient(
    sums_ptr, grad_ptr, grad_strides, row_tiles, parts, x_ptr, x_strides, geometry, channel_count,
    WINDOW: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A program sums one line of taps over every `parts`th tile. `sums` is (part, *tap, channel)."""
    geometry = _Geometry(*geometry)
    counts = 1, geometry.lines, tl.cdiv(channel_count, CHANNELS)
    part, line, column_tile = unravel(tl.program_id(0).to(INDEX), counts)
    channels = column_tile * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    in_channels = channels < channel_count
    totals = repeated(widen(tl.zeros((ROWS, CHANNELS), x_ptr.dtype.element_ty)), WINDOW.TAPS)
    for row_tile in range(part, row_tiles, parts):
        runs = unravel(row_tile * ROWS + tl.arange(0, ROWS)[:, None], geometry.run_counts)
        values = _read_line(x_ptr, x_strides, geometry, runs, line, channels, in_channels, WINDOW)
        for k in tl.static_range(WINDOW.RUN):
            at, active = _locate_output(geometry, runs, k, channels, in_channels, WINDOW)
            grad = widen(tl.load(grad_ptr + offset_of(at, grad_strides), active, 0))
            added: tl.tuple = ()
            for tap in tl.static_range(WINDOW.TAPS):
                # An output that does not exist must not turn an infinite input into NaN.
                more = tl.fma(values[k * WINDOW.STEP + tap * WINDOW.DILATION], grad, totals[tap])
                added += (tl.where(at[len(at) - 2] < geometry.width, more, totals[tap]),)
            totals = added
    for tap in tl.static_range(WINDOW.TAPS):
        target = sums_ptr + ((part * geometry.lines + line) * WINDOW.TAPS + tap) * channel_count + channels
        tl.store(target, tl.sum(totals[tap], 0, keep_dims=True), in_channels)


class _Sliding:
    """What both kernels are told of `x`, which is (image, *pixel, channel) and contiguous."""

    def __init__(self, table: str, x: Array, axes: Sequence[ConvAxis]) -> None:
        (images, *inputs, channels), last = x.shape, axes[-1]
        *outer, width = (len(axis.outputs) for axis in axes)
        tap_counts = [len(axis.taps) for axis in axes]
        self.tiles = tiles = _SlidingTiles.look_up(table, taps=tap_counts[-1], itemsize=x.dtype.itemsize)

        def reach(run: int) -> int:
            return (run - 1) * last.step + (tap_counts[-1] - 1) * last.dilation + 1

        run = min(tiles.runs, key=lambda run: cdiv(width, run) * (reach(run) + run * tap_counts[-1]))
        run_counts, self.lines = (images, *outer, cdiv(width, run)), math.prod(tap_counts[:-1])
        geometry = _Geometry(
            run_counts, width, inputs, [axis.first for axis in axes], [axis.step for axis in axes],
            [axis.dilation for axis in axes], tap_counts, self.lines,
        )  # fmt: skip
        window = _Window(*map(tl.constexpr, (tap_counts[-1], last.step, last.dilation, run, reach(run))))
        self.row_tiles = cdiv(math.prod(run_counts), tiles.ROWS)
        self.column_tiles = cdiv(channels, tiles.CHANNELS)
        self.arguments = x, Strides(x.strides), geometry, channels, window, tiles.ROWS, tiles.CHANNELS


def convolve_by_sliding(
    out: Array, x: Array, weight: Array, bias: Array | None, axes: Sequence[ConvAxis]
) -> None:
    """One phase. Channels are each array's last dimension, and `x` and `weight` are contiguous."""
    sliding = _Sliding("sliding", x, axes)

    def convolve(epilogue: Epilogue | None) -> None:
        launch(
            _slide, sliding.row_tiles * sliding.column_tiles, None if epilogue else out, out.strides, weight,
            bias, epilogue_argument(epilogue), *sliding.arguments, **sliding.tiles.launch_options,
        )  # fmt: skip

    offer_epilogue(Matrices(out.unsqueeze(0), out.ndim - 1), [x, weight, bias], convolve)


def weight_gradient_by_sliding(out: Array, x: Array, grad: Array, axes: Sequence[ConvAxis]) -> None:
    """`out` is (*tap, channel)."""
    sliding = _Sliding("sliding_gradient", x, axes)
    programs_in_part = sliding.lines * sliding.column_tiles
    parts = min(sliding.row_tiles, cdiv(sliding.tiles.programs, programs_in_part))
    sums = empty((parts, *out.shape), opmath(x.dtype))
    launch(
        _slide_gradient, parts * programs_in_part, sums, grad, grad.strides, sliding.row_tiles, parts,
        *sliding.arguments, **sliding.tiles.launch_options,
    )  # fmt: skip
    reduce(Reduction(plus, [0], [sums.dtype]), out, [sums], [0])
