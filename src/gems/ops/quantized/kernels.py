"""`out = (a @ weights) * row_scales * column_scales + bias`, with weights that are decoded as they are read.

A format is a function, `READ(weights, first_k, first_n, k, n, BLOCK_K, BLOCK_N)`. It returns a tile as it
lies in memory, with the inner dimension along `K_AXIS`, and with finite values beyond the matrix's edge.
"""

import triton
import triton.language as tl

from ...language.blocks import store, unravel, widen


@triton.jit
def finish(total, out, epilogue, rows, columns, mask):
    """`out` and each term of the epilogue are a pointer and two strides. A term may be empty."""
    if len(epilogue[0]) > 0:
        total *= _load_term(epilogue[0], rows, columns, mask)
    if len(epilogue[1]) > 0:
        total *= _load_term(epilogue[1], rows, columns, mask)
    if len(epilogue[2]) > 0:
        total += _load_term(epilogue[2], rows, columns, mask)
    store(out[0] + rows * out[1][0] + columns * out[1][1], total, mask)


@triton.jit
def _load_term(term, rows, columns, mask):
    return widen(tl.load(term[0] + rows * term[1][0] + columns * term[1][1], mask))


@triton.jit
def decoding_tiled_product(
    out, epilogue, a_ptr, a_strides, weights, m, n, k,
    READ: tl.constexpr, K_AXIS: tl.constexpr, TOTAL: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
    TRANSPOSED: tl.constexpr = False,
):  # fmt: skip
    """A program owns a tile of `out`. With `TRANSPOSED` it computes that as `weights.T @ a.T`."""
    column_tile, row_tile = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(m, BLOCK_M)))
    ROW_AXIS: tl.constexpr = 1 if TRANSPOSED else 0
    rows = tl.expand_dims(row_tile * BLOCK_M + tl.arange(0, BLOCK_M), 1 - ROW_AXIS)
    columns = tl.expand_dims(column_tile * BLOCK_N + tl.arange(0, BLOCK_N), ROW_AXIS)
    total = tl.zeros((BLOCK_N, BLOCK_M) if TRANSPOSED else (BLOCK_M, BLOCK_N), TOTAL)
    for start in range(0, k, BLOCK_K):
        inner = tl.expand_dims(start + tl.arange(0, BLOCK_K), ROW_AXIS)
        a = tl.load(a_ptr + rows * a_strides[0] + inner * a_strides[1], (rows < m) & (inner < k), 0)
        b = READ(weights, start, column_tile * BLOCK_N, k, n, BLOCK_K, BLOCK_N).to(a.dtype)
        if K_AXIS != ROW_AXIS:
            b = b.T
        if TRANSPOSED:
            total = tl.dot(b, a, total, input_precision="ieee", out_dtype=TOTAL)
        else:
            total = tl.dot(a, b, total, input_precision="ieee", out_dtype=TOTAL)
    finish(total, out, epilogue, rows, columns, (rows < m) & (columns < n))


@triton.jit
def decoding_row_product(
    out, epilogue, a_ptr, a_strides, weights, m, n, k,
    READ: tl.constexpr, TOTAL: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    INDEX: tl.constexpr,
):  # fmt: skip
    """One row of `a` at a time, for weights whose inner dimension is the contiguous one."""
    column_tile, row = unravel(tl.program_id(0).to(INDEX), (1, m))
    columns = column_tile * BLOCK_N + tl.arange(0, BLOCK_N)
    total = tl.zeros((BLOCK_N,), TOTAL)
    for start in range(0, k, BLOCK_K):
        inner = (start + tl.arange(0, BLOCK_K))[None, :]
        a = tl.load(a_ptr + row * a_strides[0] + inner * a_strides[1], inner < k, 0).to(TOTAL)
        b = READ(weights, start, column_tile * BLOCK_N, k, n, BLOCK_K, BLOCK_N).to(TOTAL)
        total += tl.sum(a * b, 1)
    finish(total, out, epilogue, row, columns, columns < n)
