"""Kernels as one writes them for a GPU, with no thought for a CPU, launched through Triton's own launcher."""

import torch
import triton
import triton.language as tl

from ..case import FLOAT32, Case, Shapes, at_least, one, two
from .matmul import operands


@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, inside) + tl.load(y_ptr + offsets, inside), inside)


@triton.jit
def softmax_kernel(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    start, columns = tl.program_id(0) * width, tl.arange(0, BLOCK)
    x = tl.load(x_ptr + start + columns, columns < width, other=-float("inf")).to(tl.float32)
    weights = tl.exp(x - tl.max(x, 0))
    tl.store(out_ptr + start + columns, weights / tl.sum(weights, 0), columns < width)


@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, m, n, k, a_row, a_column, b_row, b_column,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    inner = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + rows * a_row + inner[None, :] * a_column
    b_ptrs = b_ptr + inner[:, None] * b_row + columns * b_column
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for done in range(0, k, BLOCK_K):
        a = tl.load(a_ptrs, (rows < m) & (inner[None, :] < k - done), other=0.0)
        b = tl.load(b_ptrs, (inner[:, None] < k - done) & (columns < n), other=0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
        a_ptrs += BLOCK_K * a_column
        b_ptrs += BLOCK_K * b_row
    tl.store(c_ptr + rows * n + columns, total, (rows < m) & (columns < n))


def add(x, y):
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out


def softmax(x):
    (rows, width), out = x.shape, torch.empty_like(x)
    softmax_kernel[(rows,)](x, out, width, BLOCK=triton.next_power_of_2(width))
    return out


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    grid = (triton.cdiv(m, 64), triton.cdiv(n, 64))
    matmul_kernel[grid](a, b, c, m, n, k, *a.stride(), *b.stride(), BLOCK_M=64, BLOCK_N=64, BLOCK_K=32)
    return c


VECTORS = Shapes("4000003 | 1048576 16777216", "16777259")
ROWS = Shapes("2048x1000 | 4096x781 1024x4096", "4096x4000")
PRODUCTS = Shapes("1000x1000x1000 | 1024x1024x1024 511x769x1025", "4000x4000x4000")

ADD = Case("textbook_add", torch.add, two, VECTORS, at_least(0.9, None), dtypes=FLOAT32, kernel=add)
SOFTMAX = Case(
    "textbook_softmax",
    lambda x: x.softmax(-1),
    one,
    ROWS,
    at_least(1.2, None),
    dtypes=FLOAT32,
    kernel=softmax,
)
MATMUL = Case(
    "textbook_matmul", torch.mm, operands("nn"), PRODUCTS, at_least(0.5, None), lambda m, k, n: 2 * m * k * n,
    dtypes=FLOAT32, kernel=matmul,
)  # fmt: skip
CASES = [ADD, SOFTMAX, MATMUL]
