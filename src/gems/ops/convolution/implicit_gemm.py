"""Implicit GEMM: a convolution and both of its gradients are products of `Matrices`, which are views."""

import math
from dataclasses import dataclass

import triton
import triton.language as tl

from ...language.blocks import unravel, widen
from ...language.combiners import plus
from ...meta.array import Array
from ...meta.dtypes import opmath
from ...meta.shapes import cdiv
from ...plan.builder import empty
from ...plan.launch import launch
from ...templates.epilogue import Epilogue, epilogue_argument, store_epilogue
from ...templates.reduction import Reduction, reduce
from ...templates.tile_config import TileConfig
from ..blas.tiling import balanced_tile
from .matrices import Matrices, load_tile, offer_epilogue, offsets, store_tile


@dataclass(frozen=True, kw_only=True)
class _GemmTiles(TileConfig):
    """The entries mean what they do for matmul."""

    BLOCK_M: int
    BLOCK_N: int
    BLOCK_K: int = 1
    programs: int
    min_depth: int
    grain: tuple[int, int] | None = None


@triton.jit(do_not_specialize=["counts"])
def _implicit_gemm(
    out_ptr, out_stride, out_rows, out_columns, OUT_COLUMN_MAJOR: tl.constexpr,
    a_ptr, a_stride, a_rows, a_columns, A_COLUMN_MAJOR: tl.constexpr,
    b_ptr, b_stride, b_rows, b_columns, B_COLUMN_MAJOR: tl.constexpr,
    bias_ptr, BIAS_AXIS: tl.constexpr, epilogue, m, n, k, split_k, split_stride, counts, tile_m, tile_n,
    ACC_DTYPE: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    split, matrix, row_tile, column_tile = unravel(tl.program_id(0).to(INDEX), counts)
    rows = row_tile * tile_m + tl.arange(0, BLOCK_M)
    columns = column_tile * tile_n + tl.arange(0, BLOCK_N)
    in_rows = rows < tl.minimum(m, (row_tile + 1) * tile_m)
    in_columns = columns < tl.minimum(n, (column_tile + 1) * tile_n)
    a_ptr += matrix * a_stride
    b_ptr += matrix * b_stride
    a_offsets = offsets(rows, m, *a_rows, A_COLUMN_MAJOR)
    b_offsets = offsets(columns, n, *b_columns, not B_COLUMN_MAJOR)

    acc = tl.zeros((BLOCK_M, BLOCK_N), ACC_DTYPE)
    end = tl.minimum(k, (split + 1) * split_k)
    tl.assume(split * split_k < end)  # Or NVIDIA's assembler would wait for each matrix instruction.
    for start in range(split * split_k, end, BLOCK_K):
        inner = tl.multiple_of(start, BLOCK_K) + tl.arange(0, BLOCK_K)
        in_depth = inner < end
        a_depths = offsets(inner, k, *a_columns, not A_COLUMN_MAJOR)
        a = load_tile(a_ptr, a_offsets, in_rows, a_depths, in_depth, A_COLUMN_MAJOR)
        b_depths = offsets(inner, k, *b_rows, B_COLUMN_MAJOR)
        b = load_tile(b_ptr, b_depths, in_depth, b_offsets, in_columns, B_COLUMN_MAJOR)
        acc = tl.dot(a, b, acc, input_precision=PRECISION, out_dtype=ACC_DTYPE)
    if bias_ptr is not None:
        if BIAS_AXIS == 0:
            acc += widen(tl.load(bias_ptr + matrix * m + rows, in_rows))[:, None]
        else:
            acc += widen(tl.load(bias_ptr + matrix * n + columns, in_columns))[None, :]
    if out_ptr is None:
        store_epilogue(epilogue, acc, (rows[:, None], columns[None, :]), in_rows[:, None] & in_columns)
    else:
        out_ptr += split * split_stride + matrix * out_stride
        row_offsets = offsets(rows, m, *out_rows, OUT_COLUMN_MAJOR)
        column_offsets = offsets(columns, n, *out_columns, not OUT_COLUMN_MAJOR)
        store_tile(out_ptr, acc, row_offsets, in_rows, column_offsets, in_columns, OUT_COLUMN_MAJOR)


@triton.jit(do_not_specialize=["counts", "k", "split_k"])
def _depthwise_gemv(
    out_ptr, out_rows, out_matrices, OUT_COLUMN_MAJOR: tl.constexpr, a_ptr, a_rows, a_columns, b_ptr, b_rows,
    bias_ptr, count, m, k, split_k, split_stride, counts,
    ACC_DTYPE: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Matrix times vector, for many matrices that are interleaved in memory. Each vector lane has one."""
    split, _, row_tile, lane_tile = unravel(tl.program_id(0).to(INDEX), counts)
    rows, lanes = row_tile * BLOCK_M + tl.arange(0, BLOCK_M), lane_tile * BLOCK_N + tl.arange(0, BLOCK_N)
    in_rows, in_lanes, a_offsets = rows < m, lanes < count, offsets(rows, m, *a_rows, False)
    acc = tl.zeros((BLOCK_M, BLOCK_N), ACC_DTYPE)
    for inner in range(split * split_k, tl.minimum(k, (split + 1) * split_k)):
        a = load_tile(a_ptr + offsets(inner, k, *a_columns, True), a_offsets, in_rows, lanes, in_lanes, False)
        b = tl.load(b_ptr + offsets(inner, k, *b_rows, True) + lanes, in_lanes, 0)
        acc += widen(a) * widen(b)[None, :]
    if bias_ptr is not None:
        acc += widen(tl.load(bias_ptr + lanes, in_lanes))[None, :]
    out_ptr += split * split_stride
    row_offsets = offsets(rows, m, *out_rows, OUT_COLUMN_MAJOR)
    lane_offsets = offsets(lanes, count, *out_matrices, not OUT_COLUMN_MAJOR)
    store_tile(out_ptr, acc, row_offsets, in_rows, lane_offsets, in_lanes, OUT_COLUMN_MAJOR)


def implicit_gemm(
    out: Matrices,
    a: Matrices,
    b: Matrices,
    precision: str,
    bias: Array | None = None,
    *,
    bias_axis: int = 1,
    may_split: bool = False,
) -> None:
    """`out = a @ b + bias`; the bias is contiguous, with a vector along `bias_axis` for each matrix.

    If `may_split`, `out` is dense, there is no bias, and a long inner dimension is split among programs.
    """
    (count, m, n), k, dtype = out.shape, a.shape[2], a.array.dtype
    is_interleaved = count > 1 and a.array.strides[0] == b.array.strides[0] == 1
    if is_interleaved and m == 1 and n > 1:
        return implicit_gemm(
            out.transpose(), b.transpose(), a.transpose(), precision, bias, may_split=may_split
        )

    is_depthwise = is_interleaved and n == 1
    batch, width = (1, count) if is_depthwise else (count, n)
    tiles = _GemmTiles.look_up(
        "depthwise" if is_depthwise else "convolution",
        m=m, n=width, k=k, results=count * m * n, itemsize=dtype.itemsize,
    )  # fmt: skip
    tile_m, tile_n, acc_dtype = tiles.BLOCK_M, tiles.BLOCK_N, opmath(dtype)
    wanted_splits = min(
        tiles.programs // (batch * cdiv(m, tile_m) * cdiv(width, tile_n)), k // tiles.min_depth
    )
    split_k = cdiv(k, tiles.BLOCK_K * (max(wanted_splits, 1) if may_split else 1)) * tiles.BLOCK_K
    splits = cdiv(k, split_k)
    if tiles.grain:
        tile_m, tile_n = balanced_tile(batch * splits, m, n, tile_m, tile_n, tiles.grain)
    counts = (splits, batch, cdiv(m, tile_m), cdiv(width, tile_n))

    target, split_stride = out, 0
    if splits > 1:
        split_stride = out.array.numel
        partial = empty((splits, *out.array.shape), acc_dtype, (split_stride, *out.array.strides))
        target = Matrices(partial.select(0), out.row_dims)
    grid, depth = math.prod(counts), (k, split_k, split_stride, counts)
    if is_depthwise:
        lanes = Matrices(target.array.unsqueeze(-1).transpose(0, -1), out.row_dims)
        launch(
            _depthwise_gemv, grid, lanes.array, lanes.rows, lanes.columns, lanes.is_column_major,
            a.array, a.rows, a.columns, b.array, b.rows, bias, count, m, *depth, acc_dtype,
            tiles.BLOCK_M, tiles.BLOCK_N, **tiles.launch_options,
        )  # fmt: skip
    else:

        def multiply(epilogue: Epilogue | None) -> None:
            launch(
                _implicit_gemm, grid, None if epilogue else target.array, *target.arguments[1:], *a.arguments,
                *b.arguments, bias, bias_axis, epilogue_argument(epilogue), m, n, *depth, tile_m, tile_n,
                acc_dtype, precision, tiles.BLOCK_M, tiles.BLOCK_N, tiles.BLOCK_K, **tiles.launch_options,
            )  # fmt: skip

        offer_epilogue(out, [a.array, b.array, bias], multiply) if splits == 1 else multiply(None)
    if splits > 1:
        reduce(Reduction(plus, [0], [acc_dtype]), out.array, [partial], [0])
    return None
