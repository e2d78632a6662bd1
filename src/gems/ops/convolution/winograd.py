"""3x3 convolutions of stride 1 by Winograd's F(2x2, 3x3): 16 products for four outputs, in place of 36.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2015). For a 4x4 patch `d` of the input
and a filter `g`, a 2x2 square of outputs is `A.T ((B.T d B) * (G g G.T)) A`, and the sum over channels
makes a matrix product of each of the 16 elements. A program transforms its operands as it loads them, and
takes the elements a row of four at a time.

The transforms only add and halve, so the error is that of a plain sum. But they can make a NaN of an
infinity, so a result that is not finite sends the call to torch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from ...language.blocks import repeated, unravel
from ...language.combiners import plus
from ...meta.array import Array, Strides
from ...meta.shapes import cdiv
from ...plan.builder import empty, may_decline_late
from ...plan.launch import launch, tiles
from ...templates.copying import copy
from ...templates.epilogue import Epilogue, epilogue_argument, store_epilogue, with_epilogue
from ...templates.reduction import Reduction, reduce
from ...templates.tile_config import TileConfig
from ..blas.tiling import balanced_tile
from .axes import ConvAxis, select_ranges
from .packing import packed


@dataclass(frozen=True, kw_only=True)
class _WinogradTiles(TileConfig):
    """The entries mean what they do for matmul."""

    BLOCK_M: int
    BLOCK_N: int
    BLOCK_K: int
    grain: tuple[int, int] = (1, 1)
    programs: int = 1
    min_depth: int = 1


class _Images(NamedTuple):
    """Contiguous (image, y, x, channel). A launch passes a plain tuple, and a kernel names it again."""

    ptr: Any
    height: Any
    width: Any
    channels: Any
    top: Any  # Where the first square, or its patch, starts.
    left: Any


@triton.jit
def _pick(row, first, second, third, fourth):
    return tl.where(row < 2, tl.where(row == 0, first, second), tl.where(row == 2, third, fourth))


@triton.jit
def _pixels(images, squares, down, across):
    """For each square, the offset of one of its pixels or of the nearest that exists, and which it is."""
    image, y, x = squares[0], images.top + 2 * squares[1] + down, images.left + 2 * squares[2] + across
    nearest_y, nearest_x = tl.minimum(tl.maximum(y, 0), images.height - 1), tl.maximum(x, 0)
    nearest_x = tl.minimum(nearest_x, images.width - 1)
    offsets = ((image * images.height + nearest_y) * images.width + nearest_x) * images.channels
    return offsets, (y == nearest_y) & (x == nearest_x)


@triton.jit
def _combine_rows(images, squares, channels, mask, rows, factors, WIDTH: tl.constexpr):
    """Column by column, a weighted sum of two rows of each square or patch. It is 0 beyond the image."""
    sums: tl.tuple = ()
    for across in tl.static_range(WIDTH):
        terms: tl.tuple = ()
        for k in tl.static_range(2):
            offsets, exists = _pixels(images, squares, rows[k], across)
            values = tl.load(images.ptr + offsets[:, None] + channels[None, :], mask, 0)
            terms += (values * tl.where(exists, factors[k], 0.0)[:, None],)
        sums += (terms[0] + terms[1],)
    return sums


@triton.jit
def _transformed_patches(x, squares, channels, mask, row):
    """A row of `B.T d B`."""
    rows, factors = (_pick(row, 0, 1, 2, 1), _pick(row, 2, 2, 1, 3)), (1.0, _pick(row, -1.0, 1.0, -1.0, -1.0))
    d = _combine_rows(x, squares, channels, mask, rows, factors, 4)
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]


@triton.jit
def _row_of_g(row):
    return _pick(row, 1.0, 0.5, 0.5, 0.0), _pick(row, 0.0, 0.5, -0.5, 0.0), _pick(row, 0.0, 0.5, 0.5, 1.0)


@triton.jit
def _row_of_a(row):
    return _pick(row, 1.0, 1.0, 1.0, 0.0), _pick(row, 0.0, 1.0, -1.0, -1.0)


@triton.jit
def _transformed_filters(ptrs, tap_strides, mask, row):
    """A row of `G g G.T`."""
    factors = _row_of_g(row)
    g: tl.tuple = ()
    for across in tl.static_range(3):
        total = factors[0] * tl.load(ptrs + across * tap_strides[1], mask, 0)
        for down in tl.static_range(1, 3):
            taps = tl.load(ptrs + (down * tap_strides[0] + across * tap_strides[1]), mask, 0)
            total = tl.fma(taps, factors[down], total)
        g += (total,)
    return g[0], 0.5 * (g[0] + g[2] + g[1]), 0.5 * (g[0] + g[2] - g[1]), g[2]


@triton.jit
def _add_products(totals, a, b):
    sums: tl.tuple = ()
    for k in tl.static_range(4):
        sums += (tl.dot(a[k], b[k], totals[k], input_precision="ieee"),)
    return sums


@triton.jit
def _transposed(blocks):
    return blocks[0].T, blocks[1].T, blocks[2].T, blocks[3].T


@triton.jit
def _add_outer_product(totals, factors, blocks):
    """`totals` is row-major, with a row for each factor."""
    sums: tl.tuple = ()
    for k in tl.static_range(len(totals)):
        sums += (tl.fma(blocks[k % len(blocks)], factors[k // len(blocks)], totals[k]),)
    return sums


@triton.jit
def _assert_finite(blocks, mask):
    total = blocks[0]
    for k in tl.static_range(1, len(blocks)):
        total += blocks[k]
    tl.device_assert(tl.abs(total) < float("inf"), "not finite", mask=mask)


@triton.jit
def _winograd(
    out, x, weight_ptr, tap_strides, input_stride, output_stride, bias_ptr, epilogue, square_counts, m,
    tile_m, tile_n, HAS_EPILOGUE: tl.constexpr, WEIGHTS_ALONG_K: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """The products have a row for each square, and a column for each channel of `out`."""
    out, x = _Images(*out), _Images(*x)
    column_tile, row_tile = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(m, tile_m)))
    rows, columns = row_tile * tile_m + tl.arange(0, BLOCK_M), column_tile * tile_n + tl.arange(0, BLOCK_N)
    in_rows = rows < tl.minimum(m, (row_tile + 1) * tile_m)
    in_columns = columns < tl.minimum(out.channels, (column_tile + 1) * tile_n)
    squares = unravel(tl.minimum(rows, m - 1), square_counts)

    results = repeated(tl.zeros((BLOCK_M, BLOCK_N), tl.float32), 4)
    for row in range(4):
        products = repeated(tl.zeros((BLOCK_M, BLOCK_N), tl.float32), 4)
        for start in range(0, x.channels, BLOCK_K):
            inner = start + tl.arange(0, BLOCK_K)
            in_depth = inner < x.channels
            if WEIGHTS_ALONG_K:
                ptrs = weight_ptr + columns[:, None] * output_stride + inner[None, :]
                in_weights = in_columns[:, None] & in_depth[None, :]
                filters = _transposed(_transformed_filters(ptrs, tap_strides, in_weights, row))
            else:
                ptrs = weight_ptr + inner[:, None] * input_stride + columns[None, :]
                filters = _transformed_filters(ptrs, tap_strides, in_depth[:, None] & in_columns, row)
            patches = _transformed_patches(x, squares, inner, in_rows[:, None] & in_depth, row)
            products = _add_products(products, patches, filters)
        pair = products[0] + products[1] + products[2], products[1] - products[2] - products[3]
        results = _add_outer_product(results, _row_of_a(row), pair)

    _assert_finite(results, in_rows[:, None] & in_columns)
    for k in tl.static_range(4):
        result = results[k]
        if bias_ptr is not None:
            result += tl.load(bias_ptr + columns, in_columns)[None, :]
        offsets, exists = _pixels(out, squares, k // 2, k % 2)
        mask = in_rows[:, None] & in_columns & exists[:, None]
        if not HAS_EPILOGUE:  # Triton 3.6 cannot take the length of an epilogue.
            tl.store(out.ptr + offsets[:, None] + columns[None, :], result, mask)
        else:
            store_epilogue(epilogue, result, ((offsets // out.channels)[:, None], columns[None, :]), mask)


@triton.jit
def _winograd_gradient(
    out_ptr, x, grad, square_counts, k, split_k, counts,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """`G.T ((A grad A.T) * (B.T d B)) G`, summed over squares. `out` is (split, output, *tap, input)."""
    x, grad = _Images(*x), _Images(*grad)
    split, row_tile, column_tile = unravel(tl.program_id(0).to(INDEX), counts)
    rows, columns = row_tile * BLOCK_M + tl.arange(0, BLOCK_M), column_tile * BLOCK_N + tl.arange(0, BLOCK_N)
    in_rows, in_columns, end = (
        rows < grad.channels,
        columns < x.channels,
        tl.minimum(k, (split + 1) * split_k),
    )

    results = repeated(tl.zeros((BLOCK_M, BLOCK_N), tl.float32), 9)
    for row in range(4):
        products = repeated(tl.zeros((BLOCK_M, BLOCK_N), tl.float32), 4)
        for start in range(split * split_k, end, BLOCK_K):
            inner = start + tl.arange(0, BLOCK_K)
            in_depth, squares = (inner < end)[:, None], unravel(tl.minimum(inner, k - 1), square_counts)
            left, right = _combine_rows(grad, squares, rows, in_depth & in_rows, (0, 1), _row_of_a(row), 2)
            grads = _transposed((left, left + right, left - right, -right))
            patches = _transformed_patches(x, squares, columns, in_depth & in_columns, row)
            products = _add_products(products, grads, patches)
        even, odd = 0.5 * (products[1] + products[2]), 0.5 * (products[1] - products[2])
        results = _add_outer_product(results, _row_of_g(row), (products[0] + even, odd, even + products[3]))

    mask = in_rows[:, None] & in_columns
    _assert_finite(results, mask)
    for tap in tl.static_range(9):
        starts = ((split * grad.channels + rows) * 9 + tap) * x.channels
        tl.store(out_ptr + starts[:, None] + columns[None, :], results[tap], mask)


def prefers_winograd(weight: Array, axes: Sequence[ConvAxis], images: int) -> bool:
    """The table says where there is enough work to pay for the transforms."""
    groups, outputs, *taps, inputs = weight.shape
    is_plain = all(
        (axis.step, axis.dilation, axis.outputs.step, len(axis.taps)) == (1, 1, 1, 3) for axis in axes
    )
    if not (is_plain and (groups, taps, weight.dtype) == (1, [3, 3], torch.float32)):
        return False
    sides = [len(axis.outputs) for axis in axes]
    squares = images * math.prod(cdiv(side, 2) for side in sides)
    row = tiles("convolution_algorithm", squares=squares, side=min(sides), channels=min(inputs, outputs))
    return bool(row["winograd"])


def convolve_by_winograd(
    out: Array, x: Array, weight: Array, bias: Array | None, axes: Sequence[ConvAxis]
) -> None:
    """The arrays are as for `convolve`."""
    weight = select_ranges(weight, [axis.taps for axis in axes])
    out, x, weight = out.select(0), packed(x.select(0)), _with_contiguous_channels(weight.select(0))
    target = out if out.is_contiguous else empty(out.shape, out.dtype)
    square_counts, n = _square_counts(out), out.shape[-1]
    m, (output_stride, *tap_strides, input_stride) = math.prod(square_counts), weight.strides
    config = _WinogradTiles.look_up("winograd", m=m, n=n, k=x.shape[-1])
    tile_m, tile_n = balanced_tile(1, m, n, config.BLOCK_M, config.BLOCK_N, config.grain)

    def multiply(epilogue: Epilogue | None) -> None:
        launch(
            _winograd, cdiv(m, tile_m) * cdiv(n, tile_n), _images(target), _images(x, axes), weight,
            Strides(tap_strides), input_stride, output_stride, bias, epilogue_argument(epilogue),
            square_counts, m, tile_m, tile_n, epilogue is not None, output_stride != 1, config.BLOCK_M,
            config.BLOCK_N, config.BLOCK_K, **config.launch_options,
        )  # fmt: skip

    may_decline_late()
    with_epilogue(target.view(target.numel // n, n), [x, weight, bias], multiply)
    if target is not out:
        copy(out, target)


def weight_gradient_by_winograd(out: Array, x: Array, grad: Array, axes: Sequence[ConvAxis]) -> None:
    """The arrays are as for `weight_gradient`."""
    out, x, grad = out.select(0), packed(x.select(0)), packed(grad.select(0))
    square_counts, m, n = _square_counts(grad), grad.shape[-1], x.shape[-1]
    k = math.prod(square_counts)
    config = _WinogradTiles.look_up("winograd_gradient", m=m, n=n, k=k)
    tile_counts = cdiv(m, config.BLOCK_M), cdiv(n, config.BLOCK_N)
    wanted_splits = max(min(config.programs // math.prod(tile_counts), k // config.min_depth), 1)
    split_k = cdiv(k, config.BLOCK_K * wanted_splits) * config.BLOCK_K
    counts = (cdiv(k, split_k), *tile_counts)
    may_decline_late()
    is_direct = counts[0] == 1 and out.is_contiguous
    sums = out if is_direct else empty((counts[0], *out.shape), out.dtype)
    launch(
        _winograd_gradient, math.prod(counts), sums, _images(x, axes), _images(grad), square_counts, k,
        split_k, counts, config.BLOCK_M, config.BLOCK_N, config.BLOCK_K, **config.launch_options,
    )  # fmt: skip
    if not is_direct:
        reduce(Reduction(plus, [0], [out.dtype]), out, [sums], [0])


def _images(x: Array, axes: Sequence[ConvAxis] = ()) -> _Images:
    return _Images(x, *x.shape[1:], *([axis.first for axis in axes] or [0, 0]))


def _square_counts(out: Array) -> tuple[int, int, int]:
    images, height, width, _ = out.shape
    return images, cdiv(height, 2), cdiv(width, 2)


def _with_contiguous_channels(weight: Array) -> Array:
    """Inputs or outputs, whichever a plain transposition of planar weights gives."""
    if 1 in (weight.strides[0], weight.strides[-1]):
        return weight
    if weight.strides[0] > weight.strides[-1]:
        return packed(weight.movedim(0, -1)).movedim(-1, 0)
    return packed(weight)
