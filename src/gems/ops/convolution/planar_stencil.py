"""A depthwise convolution on planar images, with any stride and padding, read and written in place.

A program has a band of rows in one plane. It walks down each strip of the band, a vector wide, so that the
weights and the masks of the columns stay in registers. All taps are unrolled.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...language.blocks import is_within, repeated, store, unravel, widen
from ...language.combiners import plus
from ...meta.array import Array, Strides
from ...meta.dtypes import opmath
from ...meta.shapes import cdiv
from ...plan.builder import empty
from ...plan.launch import launch
from ...templates.reduction import Reduction, reduce
from ...templates.tile_config import TileConfig
from .axes import ConvAxis


@dataclass(frozen=True, kw_only=True)
class PlanarTiles(TileConfig):
    COLUMNS: int | None = None  # Without it, these kernels are not used.
    ROWS: int = 1
    pixels: int = 1  # About how many a program takes.

    def band(self, rows: int, plane_pixels: int) -> int:
        """How many of a plane's rows a program takes."""
        return cdiv(rows, cdiv(plane_pixels, self.pixels) * self.ROWS) * self.ROWS


class _Planes(NamedTuple):
    """(image, channel, y, x). A launch passes a plain tuple, and a kernel names it again."""

    ptr: Any
    strides: Any
    height: Any
    width: Any


@dataclass(frozen=True)
class _Axis:
    """A `ConvAxis`, without the number of its outputs. Triton 3.6 needs the constants wrapped."""

    first_output: tl.constexpr
    output_step: tl.constexpr
    first_tap: tl.constexpr
    tap_step: tl.constexpr
    taps: tl.constexpr
    first: tl.constexpr
    step: tl.constexpr
    dilation: tl.constexpr


@triton.jit
def _plane(planes, image, channel):
    return _Planes(
        planes.ptr + image * planes.strides[0] + channel * planes.strides[1],
        planes.strides, planes.height, planes.width,
    )  # fmt: skip


@triton.jit
def _read_taps(x, row, start, exists, DOWN: tl.constexpr, ACROSS: tl.constexpr, ROWS: tl.constexpr):
    """By row and then by tap, what is multiplied for a tile of outputs. The padding reads as 0.

    Where two rows of outputs read the same inputs, Triton loads them once.
    """
    steps = tl.arange(0, exists.shape[0]) * ACROSS.step
    values: tl.tuple = ()
    for k in tl.static_range(ROWS):
        for i in tl.static_range(DOWN.taps):
            y = row * DOWN.step + (DOWN.first + k * DOWN.step + i * DOWN.dilation)
            row_ptr = x.ptr + y * x.strides[2] + start * ACROSS.step
            for j in tl.static_range(ACROSS.taps):
                shift = ACROSS.first + j * ACROSS.dilation
                mask = exists & is_within(start * ACROSS.step + shift + steps, x.width)
                values += (widen(tl.load(row_ptr + shift + steps, mask & is_within(y, x.height), 0)),)
    return values


@triton.jit
def _convolve_band(
    out, x, weight_ptr, weight_strides, bias, first_row, band,
    DOWN: tl.constexpr, ACROSS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    weights: tl.tuple = ()
    for i in tl.static_range(DOWN.taps):
        for j in tl.static_range(ACROSS.taps):
            down, across = DOWN.first_tap + i * DOWN.tap_step, ACROSS.first_tap + j * ACROSS.tap_step
            weights += (widen(tl.load(weight_ptr + down * weight_strides[1] + across * weight_strides[2])),)
    end = tl.minimum(first_row + band, tl.cdiv(out.height - DOWN.first_output, DOWN.output_step))
    width = tl.cdiv(out.width - ACROSS.first_output, ACROSS.output_step)
    for row in range(first_row, end, ROWS):
        for start in range(0, width, COLUMNS):
            exists = is_within(start + tl.arange(0, COLUMNS), width)
            values = _read_taps(x, row, start, exists, DOWN, ACROSS, ROWS)
            for k in tl.static_range(ROWS):
                total = values[k * len(weights)] * weights[0]
                for tap in tl.static_range(1, len(weights)):
                    total = tl.fma(values[k * len(weights) + tap], weights[tap], total)
                if bias is not None:
                    total += bias
                y = DOWN.first_output + (row + k) * DOWN.output_step
                row_ptr = out.ptr + y * out.strides[2] + (ACROSS.first_output + start * ACROSS.output_step)
                store(row_ptr + tl.arange(0, COLUMNS) * ACROSS.output_step, total, exists & (row + k < end))


@triton.jit
def _planar_stencil(
    out, x, weight_ptr, weight_strides, bias_ptr, counts, band,
    PHASES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    image, channel, part = unravel(tl.program_id(0).to(INDEX), counts)
    out, x = _plane(_Planes(*out), image, channel), _plane(_Planes(*x), image, channel)
    bias = None if bias_ptr is None else widen(tl.load(bias_ptr + channel))
    for k in tl.static_range(len(PHASES)):
        _convolve_band(
            out, x, weight_ptr + channel * weight_strides[0], weight_strides, bias, part * band, band,
            PHASES[k][0], PHASES[k][1], ROWS, COLUMNS,
        )  # fmt: skip


@triton.jit
def _add_tile(
    totals, grad, x, row, start, DOWN: tl.constexpr, ACROSS: tl.constexpr, ROWS: tl.constexpr
):  # fmt: skip
    lanes = tl.arange(0, totals[0].shape[0])
    exists = is_within(start + lanes, grad.width)
    values = _read_taps(x, row, start, exists, DOWN, ACROSS, ROWS)
    for k in tl.static_range(ROWS):
        factors = widen(tl.load(grad.ptr + (row + k) * grad.strides[2] + start + lanes, exists, 0))
        sums: tl.tuple = ()
        for tap in tl.static_range(len(totals)):
            sums += (tl.fma(values[k * len(totals) + tap], factors, totals[tap]),)
        totals = sums
    return totals


@triton.jit
def _planar_stencil_gradient(
    sums_ptr, grad, x, counts, images, batch, band,
    DOWN: tl.constexpr, ACROSS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Sums over the same band of a `batch` of images. `sums` is (program, tap)."""
    program = tl.program_id(0).to(INDEX)
    group, channel, part = unravel(program, counts)
    grad, x = _Planes(*grad), _Planes(*x)
    end = tl.minimum((part + 1) * band, grad.height)
    whole = end - (end - part * band) % ROWS
    totals = repeated(tl.zeros((COLUMNS,), sums_ptr.dtype.element_ty), DOWN.taps * ACROSS.taps)
    for image in range(group * batch, tl.minimum((group + 1) * batch, images)):
        planes = _plane(grad, image, channel), _plane(x, image, channel)
        for row in range(part * band, whole, ROWS):
            for start in range(0, grad.width, COLUMNS):
                totals = _add_tile(totals, *planes, row, start, DOWN, ACROSS, ROWS)
        for row in range(whole, end):
            for start in range(0, grad.width, COLUMNS):
                totals = _add_tile(totals, *planes, row, start, DOWN, ACROSS, 1)
    for tap in tl.static_range(len(totals)):
        tl.store(sums_ptr + program * len(totals) + tap, tl.sum(totals[tap]))


def planar_tiles(out: Array, x: Array, weight: Array) -> PlanarTiles | None:
    """None if these kernels do not suit the arrays, which are as for `convolve`."""
    if x.ndim not in (4, 5) or out.strides[-2] != 1 or x.strides[-2] != 1:
        return None
    config = PlanarTiles.look_up(
        "planar_stencil",
        width=min(out.shape[-2], x.shape[-2]), taps=math.prod(weight.shape[2:-1]), itemsize=x.dtype.itemsize,
    )  # fmt: skip
    return config if config.COLUMNS else None


def convolve_planes(
    out: Array, x: Array, weight: Array, bias: Array | None, phases: Sequence[Sequence[ConvAxis]],
    config: PlanarTiles,
) -> None:  # fmt: skip
    target, filters = _planes(out), _planes(weight).ptr.select(0)
    compiled = tuple(map(_compiled_axes, phases))
    rows = cdiv(target.height, compiled[0][0].output_step.value)
    band = config.band(rows, target.height * target.width)
    counts = (*target.ptr.shape[:2], cdiv(rows, band))
    constants = tuple(tuple(map(tl.constexpr, axes)) for axes in compiled)
    launch(
        _planar_stencil, math.prod(counts), target, _planes(x), filters, Strides(filters.strides), bias,
        counts, band, constants, config.ROWS, config.COLUMNS, **config.launch_options,
    )  # fmt: skip


def weight_gradient_of_planes(
    out: Array, x: Array, grad: Array, axes: Sequence[ConvAxis], config: PlanarTiles
) -> None:
    filters, source = _planes(out).ptr.select(0), _planes(grad)
    images, channels, height, width = source.ptr.shape
    band = config.band(height, height * width)
    batch = cdiv(config.pixels, height * width)
    counts = (cdiv(images, batch), channels, cdiv(height, band))
    sums = empty((*counts, *filters.shape[1:]), opmath(x.dtype))
    launch(
        _planar_stencil_gradient, math.prod(counts), sums, source, _planes(x), counts, images, batch, band,
        *_compiled_axes(axes), config.ROWS, config.COLUMNS, **config.launch_options,
    )  # fmt: skip
    reduce(Reduction(plus, [0], [sums.dtype]), filters, [sums], [0, 2])


def _planes(x: Array) -> _Planes:
    """A signal is an image of one row."""
    x = x.select(-1).transpose(0, 1)
    x = x.unsqueeze(2) if x.ndim == 3 else x
    return _Planes(x, tuple(x.strides[:3]), *x.shape[2:])


def _compiled_axes(axes: Sequence[ConvAxis]) -> tuple[_Axis, ...]:
    single_row = ConvAxis(range(1), range(1), first=0, step=1, dilation=1)
    fields = (
        (x.outputs.start, x.outputs.step, x.taps.start, x.taps.step, len(x.taps), x.first, x.step, x.dilation)
        for x in (single_row, *axes)[-2:]
    )
    return tuple(_Axis(*map(tl.constexpr, each)) for each in fields)
