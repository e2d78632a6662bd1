"""Tuned, grouped, persistent and block-scaled matrix products, and fused attention."""

import contextvars

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


def multiprocessors():
    return torch.cuda.get_device_properties("cuda").multi_processor_count


def whole_numbers(*shape):
    """Their products are exact in fp16."""
    return torch.randint(-3, 4, shape, device="cuda").half()


@triton.jit
def product_tile(a, b, c, m, n, k, tile_row, tile_column, TILE: tl.constexpr):
    i, j = tile_row * TILE + tl.arange(0, TILE)[:, None], tile_column * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, 16):
        depth = start + tl.arange(0, 16)
        left = tl.load(a + i * k + depth[None, :], (i < m) & (depth[None, :] < k), other=0)
        right = tl.load(b + depth[:, None] * n + j, (depth[:, None] < k) & (j < n), other=0)
        total = tl.dot(left, right, total)
    tl.store(c + i * n + j, total.to(tl.float16), (i < m) & (j < n))


@triton.autotune(
    [
        triton.Config({"TILE": tile, "matrix_instr_nonkdim": 16}, num_warps=warps, num_stages=stages)
        for tile in (16, 32)
        for warps in (2, 4, 8)
        for stages in (3, 4, 5)
    ],
    key=["m", "n", "k"],
)
@triton.jit
def product(a, b, c, m, n, k, TILE: tl.constexpr):
    # Neighbouring programs take tiles of a few rows, so that they share operands in the cache.
    rows, columns = tl.cdiv(m, TILE), tl.cdiv(n, TILE)
    tl.assume(columns > 0)
    row, column = tl.swizzle2d(tl.program_id(0) // columns, tl.program_id(0) % columns, rows, columns, 2)
    product_tile(a, b, c, m, n, k, row, column, TILE)


def test_a_tuned_product():
    a, b, c = (
        whole_numbers(70, 40),
        whole_numbers(40, 50),
        torch.empty(70, 50, device="cuda", dtype=torch.half),
    )
    product[lambda meta: (triton.cdiv(70, meta["TILE"]) * triton.cdiv(50, meta["TILE"]),)](
        a, b, c, 70, 50, 40
    )
    assert torch.equal(c, a @ b)


@triton.jit
def grouped_product(addresses, sizes, groups, PROGRAMS: tl.constexpr, TILE: tl.constexpr):
    tile, first = tl.program_id(0), 0
    for group in range(groups):
        a = tl.load(addresses + 3 * group).to(tl.pointer_type(tl.float16))
        b = tl.load(addresses + 3 * group + 1).to(tl.pointer_type(tl.float16))
        c = tl.load(addresses + 3 * group + 2).to(tl.pointer_type(tl.float16))
        m, n, k = tl.load(sizes + 3 * group), tl.load(sizes + 3 * group + 1), tl.load(sizes + 3 * group + 2)
        columns = tl.cdiv(n, TILE)
        end = first + tl.cdiv(m, TILE) * columns
        while tile < end:
            product_tile(a, b, c, m, n, k, (tile - first) // columns, (tile - first) % columns, TILE)
            tile += PROGRAMS
        first = end


def test_a_group_of_products_through_a_table_of_addresses():
    sizes = [(40, 20, 33), (5, 64, 16), (17, 17, 50)]
    groups = [(whole_numbers(m, k), whole_numbers(k, n), whole_numbers(m, n)) for m, n, k in sizes]
    addresses = torch.tensor([[matrix.data_ptr() for matrix in group] for group in groups], device="cuda")
    table = torch.tensor(sizes, dtype=torch.int32, device="cuda")
    grouped_product[(multiprocessors(),)](addresses, table, len(sizes), PROGRAMS=multiprocessors(), TILE=16)
    assert all(torch.equal(c, a @ b) for a, b, c in groups)


@triton.jit(launch_metadata=lambda grid, kernel, arguments: {"flops": 2 * arguments["k"]})
def persistent_product(a, b, c, m, n, k, PROGRAMS: tl.constexpr, TILE: tl.constexpr):
    out = tl.make_tensor_descriptor(c, [m, n], [n, 1], [TILE, TILE])
    columns = tl.cdiv(n, TILE)
    tiles = tl.cdiv(m, TILE) * columns
    for tile in tl.range(tl.program_id(0), tiles, PROGRAMS, flatten=True, warp_specialize=True):
        i, j = tile // columns * TILE, tile % columns * TILE
        total = tl.zeros((TILE, TILE), tl.float32)
        for start in range(0, k, TILE):
            total = tl.dot(a.load([i, start]), b.load([j, start]).T, total)
        out.store([i, j], total.to(tl.float16))


def test_a_persistent_product_with_descriptors():
    def launch():
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        operands = (TensorDescriptor.from_tensor(matrix, [16, 16]) for matrix in (a, b))
        persistent_product[(programs,)](*operands, c, 50, 24, 40, PROGRAMS=programs, TILE=16)

    a, b, c, programs = whole_numbers(50, 40), whole_numbers(24, 40), whole_numbers(50, 24), multiprocessors()
    contextvars.copy_context().run(launch)
    assert torch.equal(c, a @ b.T)


@triton.jit
def scaled_product(a, a_scales, b, b_scales, c, N: tl.constexpr, K: tl.constexpr):
    i, depth, block = tl.arange(0, N)[:, None], tl.arange(0, K)[None, :], tl.arange(0, K // 32)[None, :]
    left, right = tl.load(a + i * K + depth), tl.load(b + i * K + depth).T
    scales = i * (K // 32) + block
    total = tl.dot_scaled(left, tl.load(a_scales + scales), "e4m3", right, tl.load(b_scales + scales), "e4m3")
    tl.store(c + i * N + tl.arange(0, N)[None, :], total)


def test_a_block_scaled_product():
    values = whole_numbers(2, 16, 64).to(torch.float8_e4m3fn)
    exponents = torch.randint(125, 130, (2, 16, 2), dtype=torch.uint8, device="cuda")
    c = torch.empty(16, 16, device="cuda")
    scaled_product[(1,)](values[0], exponents[0], values[1], exponents[1], c, N=16, K=64)
    a, b = values.float() * torch.exp2(exponents - 127.0).repeat_interleave(32, -1)
    assert torch.equal(c, a @ b.T)


@triton.jit
def attend(q, k, v, out, scale, LENGTH: tl.constexpr, SIZE: tl.constexpr, TILE: tl.constexpr):
    head = tl.program_id(1) * LENGTH * SIZE + tl.arange(0, SIZE)[None, :]
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    queries = tl.load(q + head + i * SIZE)
    row_max, row_sum = tl.full((TILE, 1), -float("inf"), tl.float32), tl.zeros((TILE, 1), tl.float32)
    total = tl.zeros((TILE, SIZE), tl.float32)
    for start in tl.range(0, (tl.program_id(0) + 1) * TILE, TILE):
        j = tl.multiple_of(start, TILE) + tl.arange(0, TILE)
        scores = tl.dot(queries, tl.load(k + head + j[:, None] * SIZE).T) * (scale * 1.44269504)
        scores = tl.where(j[None, :] <= i, scores, -float("inf"))
        new_max = tl.maximum(row_max, tl.max(scores, 1, keep_dims=True))
        weights, kept = tl.math.exp2(scores - new_max), tl.math.exp2(row_max - new_max)
        total = tl.dot(weights.to(tl.float16), tl.load(v + head + j[:, None] * SIZE), total * kept)
        row_max, row_sum = new_max, row_sum * kept + tl.sum(weights, 1, keep_dims=True)
    tl.store(out + head + i * SIZE, (total / row_sum).to(tl.float16))


def test_causal_attention():
    q, k, v, out = torch.empty(4, 3, 64, 32, dtype=torch.float16, device="cuda").normal_()
    with torch.cuda.device(q.device.index):
        attend[(4, 3)](q, k, v, out, 0.3, LENGTH=64, SIZE=32, TILE=16, maxnreg=168, allow_flush_denorm=True)
    expected = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True, scale=0.3)
    tolerance = torch.finfo(torch.float16).eps * v.abs().max().item()
    torch.testing.assert_close(out.double(), expected, rtol=0, atol=tolerance)
