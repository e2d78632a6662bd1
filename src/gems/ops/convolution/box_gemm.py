"""Implicit GEMM through TMA, on 2-D images that are read where they lie, without a padded copy.

A tile's pixels are a *box*: a few rows and columns of a few images. Each step of the inner loop loads that
box, shifted by one tap, for a block of channels. The hardware fills what lies outside an image with zeros.
With a stride, an image is seen as (row, row's parity, column, column's parity and channel).

The pixels are the right operand. Triton would pass a reshaped left one through registers.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from ...language.blocks import offset_of, store, unravel, widen
from ...meta.array import Array
from ...meta.shapes import cdiv
from ...plan.launch import launch, tiles
from ...templates.epilogue import Epilogue, epilogue_argument, store_epilogue
from ...templates.tile_config import TileConfig
from .axes import ConvAxis
from .matrices import Matrices, offer_epilogue

_LARGEST_ARRAY = 2**30  # A descriptor's coordinates have 32 bits.


@dataclass(frozen=True, kw_only=True)
class BoxTiles(TileConfig):
    BLOCK_M: int  # Pixels.
    BLOCK_N: int  # Output channels.
    BLOCK_K: int  # Input channels.
    EXTRA_N: int = 0  # The output channels of a second accumulator, for widths such as 192.


class _Axis(NamedTuple):
    """As `ConvAxis`. A launch passes a plain tuple, and a kernel names it again."""

    inputs: int
    first: int
    dilation: int
    taps: int


@triton.jit
def _shift(axis, tap, STEP: tl.constexpr):
    """From an output to the input that a tap reads: whole strides, and the parity."""
    distance = axis.first + tap * axis.dilation
    return distance >> (STEP - 1), distance & (STEP - 1)


@triton.jit
def _store(total, out_ptr, out_strides, bias_ptr, epilogue, pixels, counts, first_column, n):
    columns = (first_column + tl.arange(0, total.shape[1]))[None, :]
    active = (pixels[0] < counts[0]) & (pixels[1] < counts[1]) & (pixels[2] < counts[2]) & (columns < n)
    if bias_ptr is not None:
        total += widen(tl.load(bias_ptr + columns, columns < n))
    if out_ptr is None:
        rows = (pixels[0] * counts[1] + pixels[1]) * counts[2] + pixels[2]
        store_epilogue(epilogue, total, (rows, columns), active)
    else:
        store(out_ptr + offset_of(pixels + (columns,), out_strides), total, active)


@triton.jit(do_not_specialize=["counts", "tile_counts", "down", "across"])
def _box_gemm(
    out_ptr, out_strides, x_ptr, weight_ptr, bias_ptr, epilogue, counts, tile_counts, down, across, channels,
    n, STEP: tl.constexpr, BOX: tl.constexpr, PRECISION: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, EXTRA_N: tl.constexpr,
):  # fmt: skip
    """`counts` are the output's images, rows and columns, and `BOX` a tile's."""
    down, across, tile = _Axis(*down), _Axis(*across), unravel(tl.program_id(0), tile_counts)
    image, top, left = tile[0] * BOX[0], tile[1] * BOX[1], tile[2] * BOX[2]
    first_column, line = tile[3] * (BLOCK_N + EXTRA_N), across.inputs * channels
    boxes = tl.make_tensor_descriptor(
        x_ptr, [counts[0], down.inputs // STEP, STEP, across.inputs // STEP, STEP * channels],
        [down.inputs * line, STEP * line, line, STEP * channels, 1], [BOX[0], BOX[1], 1, BOX[2], BLOCK_K],
    )  # fmt: skip
    depth = down.taps * across.taps * channels
    weights = tl.make_tensor_descriptor(weight_ptr, [n, depth], [depth, 1], [BLOCK_N, BLOCK_K])
    total = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    if EXTRA_N:
        extra_weights = tl.make_tensor_descriptor(weight_ptr, [n, depth], [depth, 1], [EXTRA_N, BLOCK_K])
        extra = tl.zeros((EXTRA_N, BLOCK_M), tl.float32)
    steps = depth // BLOCK_K
    tl.assume(steps > 0)  # Or NVIDIA's assembler would wait for each matrix instruction.
    for step in range(steps):
        row_tap, column_tap, block = unravel(step, (1, across.taps, channels // BLOCK_K))
        rows, row_parity = _shift(down, row_tap, STEP)
        columns, column_parity = _shift(across, column_tap, STEP)
        box = boxes.load(
            [image, top + rows, row_parity, left + columns, column_parity * channels + block * BLOCK_K]
        )
        x, filters = box.reshape(BLOCK_M, BLOCK_K).T, weights.load([first_column, step * BLOCK_K])
        total = tl.dot(filters, x, total, input_precision=PRECISION)
        if EXTRA_N:
            extra_filters = extra_weights.load([first_column + BLOCK_N, step * BLOCK_K])
            extra = tl.dot(extra_filters, x, extra, input_precision=PRECISION)

    places = tl.arange(0, BLOCK_M)[:, None]
    pixels = image + places // (BOX[1] * BOX[2]), top + places // BOX[2] % BOX[1], left + places % BOX[2]
    _store(total.T, out_ptr, out_strides, bias_ptr, epilogue, pixels, counts, first_column, n)
    if EXTRA_N:
        _store(extra.T, out_ptr, out_strides, bias_ptr, epilogue, pixels, counts, first_column + BLOCK_N, n)


def box_tiles(
    out: Array, x: Array, weight: Array, axes: Sequence[ConvAxis], precision: str
) -> BoxTiles | None:
    """None if the kernel does not suit the arrays, which are as for `convolve`."""
    if not tiles("convolution_layout").get("boxes") or len(axes) != 2 or x.shape[0] > 1:
        return None
    (*sides, channels), step = x.shape[2:], axes[0].step
    has_plain_strides = step == axes[1].step <= 2 and not any(side % step for side in sides)
    is_aligned = all(each.buffer and each.buffer.is_aligned and not each.offset % 16 for each in (x, weight))
    if not (has_plain_strides and is_aligned and max(x.numel, weight.numel, out.span) < _LARGEST_ARRAY):
        return None
    row = tiles(
        "convolution_boxes", n=out.shape[-1], results=out.numel, itemsize=x.dtype.itemsize,
        precision=precision, channel_bytes=math.gcd(channels * x.dtype.itemsize, 256),
        layout="channels_last" if out.strides[-1] == 1 else "planar",
    )  # fmt: skip
    return BoxTiles.of(row) if row and channels % row["BLOCK_K"] == 0 else None


def convolve_by_boxes(
    out: Array, x: Array, weight: Array, bias: Array | None, axes: Sequence[ConvAxis], precision: str,
    config: BoxTiles,
) -> None:  # fmt: skip
    """One phase. `x` and `weight` are contiguous and aligned."""
    target = out.select(0)
    (*counts, n), (*sides, channels) = target.shape, x.shape[2:]
    windows = [
        _Axis(side, each.first, each.dilation, len(each.taps)) for side, each in zip(sides, axes, strict=True)
    ]
    box = _fullest_box(counts, config.BLOCK_M)
    tile_counts = [*map(cdiv, counts, box), cdiv(n, config.BLOCK_N + config.EXTRA_N)]

    def multiply(epilogue: Epilogue | None) -> None:
        launch(
            _box_gemm, math.prod(tile_counts), None if epilogue else target, target.strides, x, weight, bias,
            epilogue_argument(epilogue), counts, tile_counts, *windows, channels, n, axes[0].step, box,
            precision, config.BLOCK_M, config.BLOCK_N, config.BLOCK_K, config.EXTRA_N,
            **config.launch_options,
        )  # fmt: skip

    offer_epilogue(Matrices(out, 3), [x, weight, bias], multiply)


def _fullest_box(counts: Sequence[int], pixels: int) -> tuple[int, ...]:
    """Its sides are powers of two. Of two boxes that waste as much, the wider one."""
    sides = [1 << bits for bits in range(pixels.bit_length())]
    boxes = (box for box in itertools.product(sides, repeat=3) if math.prod(box) == pixels)
    return min(boxes, key=lambda box: math.prod(map(cdiv, counts, box)))
