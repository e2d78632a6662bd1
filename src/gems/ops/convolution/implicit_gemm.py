"""Products of `Matrices`: a convolution and both of its gradients are such products."""

import triton
import triton.language as tl

from ...language.blocks import unravel, widen
from ...language.combiners import plus
from ...meta.array import Array
from ...meta.dtypes import opmath
from ...meta.shapes import cdiv
from ...plan.builder import empty
from ...plan.launch import launch, tiles
from ...templates.reduction import Reduction, reduce
from ..blas.tiling import balanced_tile
from .matrices import Matrices, load_tile, offsets, store_tile


@triton.jit(do_not_specialize=["counts"])
def _contract(
    out_ptr, out_stride, out_rows, out_columns, OUT_TURNED: tl.constexpr,
    a_ptr, a_stride, a_rows, a_columns, A_TURNED: tl.constexpr,
    b_ptr, b_stride, b_rows, b_columns, B_TURNED: tl.constexpr,
    bias_ptr, m, n, k, part_k, part_size, counts, tile_m, tile_n,
    TOTAL: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    part, matrix, row_tile, column_tile = unravel(tl.program_id(0).to(INDEX), counts)
    rows = row_tile * tile_m + tl.arange(0, BLOCK_M)
    columns = column_tile * tile_n + tl.arange(0, BLOCK_N)
    in_rows = rows < tl.minimum(m, (row_tile + 1) * tile_m)
    in_columns = columns < tl.minimum(n, (column_tile + 1) * tile_n)
    a_ptr += matrix * a_stride
    b_ptr += matrix * b_stride
    in_a, in_b = offsets(rows, m, a_rows, A_TURNED), offsets(columns, n, b_columns, not B_TURNED)

    total = tl.zeros((BLOCK_M, BLOCK_N), TOTAL)
    end = tl.minimum(k, (part + 1) * part_k)
    for start in range(part * part_k, end, BLOCK_K):
        inner = tl.multiple_of(start, BLOCK_K) + tl.arange(0, BLOCK_K)
        in_depth = inner < end
        a = load_tile(a_ptr, in_a, in_rows, offsets(inner, k, a_columns, not A_TURNED), in_depth, A_TURNED)
        b = load_tile(b_ptr, offsets(inner, k, b_rows, B_TURNED), in_depth, in_b, in_columns, B_TURNED)
        total = tl.dot(a, b, total, input_precision=PRECISION, out_dtype=TOTAL)
    if bias_ptr is not None:
        total += widen(tl.load(bias_ptr + matrix * n + columns, in_columns))[None, :]
    out_ptr += part * part_size + matrix * out_stride
    down, across = offsets(rows, m, out_rows, OUT_TURNED), offsets(columns, n, out_columns, not OUT_TURNED)
    store_tile(out_ptr, total, down, in_rows, across, in_columns, OUT_TURNED)


@triton.jit(do_not_specialize=["counts", "k", "part_k"])
def _contract_side_by_side(
    out_ptr, out_rows, out_matrices, OUT_TURNED: tl.constexpr, a_ptr, a_rows, a_columns, b_ptr, b_rows,
    bias_ptr, count, m, k, part_k, part_size, counts,
    TOTAL: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Matrix times vector, for many matrices that are interleaved in memory: one to a lane."""
    part, _, row_tile, lane_tile = unravel(tl.program_id(0).to(INDEX), counts)
    rows, lanes = row_tile * BLOCK_M + tl.arange(0, BLOCK_M), lane_tile * BLOCK_N + tl.arange(0, BLOCK_N)
    in_rows, in_lanes, in_a = rows < m, lanes < count, offsets(rows, m, a_rows, False)
    total = tl.zeros((BLOCK_M, BLOCK_N), TOTAL)
    for inner in range(part * part_k, tl.minimum(k, (part + 1) * part_k)):
        a = load_tile(a_ptr + offsets(inner, k, a_columns, True), in_a, in_rows, lanes, in_lanes, False)
        b = tl.load(b_ptr + offsets(inner, k, b_rows, True) + lanes, in_lanes, 0)
        total += widen(a) * widen(b)[None, :]
    if bias_ptr is not None:
        total += widen(tl.load(bias_ptr + lanes, in_lanes))[None, :]
    down, across = offsets(rows, m, out_rows, OUT_TURNED), offsets(lanes, count, out_matrices, not OUT_TURNED)
    store_tile(out_ptr + part * part_size, total, down, in_rows, across, in_lanes, OUT_TURNED)


def contract(
    out: Matrices,
    a: Matrices,
    b: Matrices,
    precision: str,
    bias: Array | None = None,
    *,
    may_split: bool = False,
) -> None:
    """`out = a @ b + bias`; the bias is contiguous, with a row for each matrix.

    If `may_split`, `out` is dense, there is no bias, and a long inner dimension is summed in parts.
    """
    (count, m, n), k, dtype = out.shape, a.shape[2], a.array.dtype
    is_interleaved = count > 1 and a.array.strides[0] == b.array.strides[0] == 1
    if is_interleaved and m == 1 and n > 1:
        return contract(out.transpose(), b.transpose(), a.transpose(), precision, bias, may_split=may_split)

    is_side_by_side = is_interleaved and n == 1
    batch, across = (1, count) if is_side_by_side else (count, n)
    config = tiles(
        "depthwise" if is_side_by_side else "convolution",
        m=m, n=across, k=k, results=count * m * n, itemsize=dtype.itemsize,
    )  # fmt: skip
    tile = config["BLOCK_M"], config["BLOCK_N"]
    programs, min_depth, step = config.pop("programs"), config.pop("min_depth"), config.get("BLOCK_K", 1)
    wanted = min(programs // (batch * cdiv(m, tile[0]) * cdiv(across, tile[1])), k // min_depth)
    part_k = cdiv(k, step * (max(wanted, 1) if may_split else 1)) * step
    parts, total = cdiv(k, part_k), opmath(dtype)
    if grain := config.pop("grain", None):
        tile = balanced_tile(batch * parts, m, n, *tile, grain)
    counts = (parts, batch, cdiv(m, tile[0]), cdiv(across, tile[1]))

    target, part_size = out, 0
    if parts > 1:
        part_size = out.array.numel
        partial = empty((parts, *out.array.shape), total, (part_size, *out.array.strides))
        target = Matrices(partial.select(0), out.row_dims)
    grid, depth = parts * batch * counts[2] * counts[3], (k, part_k, part_size, counts)
    if is_side_by_side:
        lanes = Matrices(target.array.unsqueeze(-1).transpose(0, -1), out.row_dims)
        launch(
            _contract_side_by_side, grid, lanes.array, lanes.rows, lanes.columns, lanes.is_turned,
            a.array, a.rows, a.columns, b.array, b.rows, bias, count, m, *depth, total, **config,
        )  # fmt: skip
    else:
        launch(
            _contract, grid, *target.arguments, *a.arguments, *b.arguments, bias, m, n, *depth, *tile,
            total, precision, **config,
        )  # fmt: skip
    if parts > 1:
        reduce(Reduction(plus, [0], [total]), out.array, [partial], [0])
    return None
