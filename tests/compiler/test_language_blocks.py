"""Ops that move, reduce, scan or multiply whole blocks."""

import itertools

import pytest
import torch
import triton
import triton.language as tl

from .sources import assert_equal, check, normal, small_integers

SHAPES = [(1,), (2,), (128,), (1, 1), (16, 1), (1, 16), (8, 64), (32, 2), (4, 1, 8), (2, 4, 2, 16)]


@triton.jit
def multiply(a, b):
    return a * b


@triton.jit
def larger_by_branch(a, b):
    if a > b:
        return a
    return b


@triton.jit
def welford(mean_a, m2_a, count_a, mean_b, m2_b, count_b):
    count, delta = count_a + count_b, mean_b - mean_a
    return mean_a + delta * count_b / count, m2_a + m2_b + delta * delta * count_a * count_b / count, count


@triton.jit
def compose(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b


@triton.jit
def sign_and_size(x):
    if x < 0:
        return -1, -x
    return 1, x


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reduce_along_every_axis(shape):
    x = small_integers(*shape)
    cases = {"tl.sum(x)": x.sum()}
    for axis in range(x.dim()):
        cases[f"tl.sum(x, {axis})"] = x.sum(axis)
        cases[f"x - tl.max(x, {axis}, keep_dims=True)"] = x - x.amax(axis, keepdim=True)
        cases[f"tl.argmin(x, {axis})"] = x.argmin(axis)
    check(cases, x=x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
@pytest.mark.parametrize("shape", [(2, 128, 2), (2, 16, 8), (1, 64, 32), (64, 2, 4)], ids=str)
def test_reduce_across_many_short_rows(shape, dtype):
    x, axis = small_integers(*shape, dtype=dtype), int(shape[1] > 2)
    cases = {f"tl.sum(x, {axis})": x.sum(axis), f"tl.argmax(x, {axis})": x.argmax(axis)}
    check(cases | {f"tl.reduce_or(x > 3, {axis})": (x > 3).any(axis)}, x=x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int8, torch.int64])
def test_reduce_and_scan_in_other_dtypes(dtype):
    x = small_integers(4, 32, dtype=dtype)
    cases = {"tl.sum(x, 1)": x.sum(1), "tl.sum(x, 0)": x.sum(0), "tl.max(x, 1)": x.amax(1)}
    check(cases | {"tl.argmax(x, 1)": x.argmax(1), "tl.cumsum(x, 1)": x.cumsum(1)}, x=x)


@pytest.mark.parametrize("axis", [0, 1])
def test_reduce_with_any_combiner(axis):
    x, k = normal(16, 32, dtype=torch.float64), small_integers(16, 32, dtype=torch.int64) | 1
    cases = {
        f"tl.reduce(k, {axis}, multiply)": k.prod(axis),
        f"tl.reduce(x, {axis}, larger_by_branch)": x.amax(axis),
        f"tl.reduce((x, x * 0, x * 0 + 1), {axis}, welford)[1]": x.var(axis, correction=0) * x.shape[axis],
        f"tl.xor_sum(k & 2, {axis})": (k & 2).sum(axis) & 2,
    }
    check(
        cases,
        x=x,
        k=k,
        multiply=multiply,
        larger_by_branch=larger_by_branch,
        welford=welford,
        tolerance=1e-12,
    )


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_scan_along_every_axis(shape):
    x, cases = small_integers(*shape), {}
    for axis in range(x.dim()):
        cases[f"tl.cumsum(x, {axis})"] = x.cumsum(axis)
        cases[f"tl.cumsum(x, {axis}, reverse=True)"] = x.flip(axis).cumsum(axis).flip(axis)
    check(cases, x=x)


@pytest.mark.parametrize(("axis", "reverse"), list(itertools.product([0, 1], [False, True])))
def test_scan_keeps_the_order_of_operands(axis, reverse):
    scale, shift = (
        small_integers(8, 32, dtype=torch.int64) | 1,
        small_integers(8, 32, dtype=torch.int64, seed=1),
    )
    expected, state = torch.empty_like(shift), 0
    for k in range(shift.shape[axis])[:: -1 if reverse else 1]:
        state = expected.select(axis, k).copy_(state * scale.select(axis, k) + shift.select(axis, k))
    expression = f"tl.associative_scan((scale, shift), {axis}, compose, reverse={reverse})[1]"
    check({expression: expected}, scale=scale, shift=shift, compose=compose)


@pytest.mark.parametrize("shape", [(4, 8, 16), (16, 1, 8), (2, 32, 2)], ids=str)
def test_permute(shape):
    x = normal(*shape)
    check({f"tl.permute(x, {order})": x.permute(order) for order in itertools.permutations(range(3))}, x=x)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.float64])
def test_transposed_memory(dtype):
    x, y = small_integers(32, 16, dtype=dtype).T, small_integers(16, 32, dtype=dtype, seed=1)
    check({"x + y": x + y, "tl.trans(x) + tl.trans(y)": (x + y).T, "tl.max(x, 1)": x.amax(1)}, x=x, y=y)


@pytest.mark.quick
def test_reshape_broadcast_join_split():
    x, y, row, pair = normal(8, 16), normal(8, 16, seed=1), normal(16), normal(2)
    cases = {
        "tl.reshape(x, (2, 4, 16)) * 2": x.reshape(2, 4, 16) * 2,
        "tl.ravel(tl.trans(x))": x.T.flatten(),
        "tl.trans(tl.reshape(x, (32, 4)))": x.reshape(32, 4).T,
        "x[:, :, None] * row[None, None, :]": x[:, :, None] * row,
        "tl.join(x, y)": torch.stack([x, y], -1),
        "tl.interleave(x, y)": torch.stack([x, y], -1).flatten(1),
        "tl.split(tl.reshape(x, (8, 8, 2)))[1]": x[:, 1::2],
        "tl.join(tl.split(pair)[1], tl.split(pair)[0])": pair.flip(0),
        "tl.cat(row, -row, can_reorder=True)": torch.cat([row, -row]),
        "tl.flip(x, 1)": x.flip(1),
        "tl.max(x, keep_dims=True).item()": x.max(),
    }
    check(cases, x=x, y=y, row=row, pair=pair)


@pytest.mark.parametrize("axis", [0, 1])
def test_gather(axis):
    x = normal(16, 8)
    index = small_integers(*[(4, 8), (16, 32)][axis], dtype=torch.int32).abs()
    check({f"tl.gather(x, index, {axis})": x.gather(axis, index.long())}, x=x, index=index)


def test_sort():
    x, k = normal(2, 8), small_integers(16, dtype=torch.int32)
    check({"tl.sort(x, 1)": x.sort(1).values, "tl.topk(k, 2)": k.topk(2).values}, x=x, k=k)


def test_histogram():
    x = small_integers(256, dtype=torch.int32) + 3
    counted = x[x >= 0]
    cases = {
        "tl.histogram(x, 8)": counted.bincount(minlength=8),
        "tl.histogram(x, 4, mask=x != 2)": counted[counted != 2].bincount()[:4],
    }
    check(cases, x=x)


def test_map_elementwise():
    x = normal(32)
    check({"tl.map_elementwise(f, x)[1]": x.abs()}, x=x, f=sign_and_size)


@pytest.mark.parametrize(
    ("m", "k", "n"), [(16, 16, 16), (64, 32, 64), (1, 16, 32), (16, 32, 1), (1, 8, 1), (8, 1, 4), (2, 2, 2)]
)
def test_dot_of_any_shape(m, k, n):
    a, b, c = small_integers(m, k), small_integers(k, n, seed=1), small_integers(m, n, seed=2)
    cases = {"tl.dot(a, b, c)": a @ b + c, "tl.dot(tl.trans(b), tl.trans(a))": (a @ b).T}
    check(cases, a=a, b=b, c=c)


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (torch.int8, torch.int32),
        (torch.float8_e5m2, torch.float32),
        (torch.float16, torch.float16),
        (torch.bfloat16, torch.float32),
        (torch.float64, torch.float64),
    ],
)
def test_batched_dot_in_other_dtypes(dtype, result):
    a, b = small_integers(2, 8, 32, dtype=dtype), small_integers(2, 32, 32, dtype=dtype, seed=1).mT
    expression = f"tl.dot(a, b, out_dtype=tl.{str(result).removeprefix('torch.')})"
    check({expression: (a.double() @ b.double()).to(result)}, a=a, b=b)


def test_dot_whose_operands_are_its_accumulator():
    a = small_integers(16, 16)
    check({"tl.dot(a, a, a)": a @ a + a, "tl.dot(tl.dot(a, a), a, tl.dot(a, a))": a @ a @ a + a @ a}, a=a)


@triton.jit
def _totals_of_a_prefix(x_ptr, out_ptr, n, OTHER: tl.constexpr):
    columns = tl.arange(0, 256)
    x = tl.load(x_ptr + columns, columns < n, OTHER)
    tl.store(out_ptr, tl.max(x))
    y = tl.load(x_ptr + 256 + columns, columns < n, OTHER)
    tl.store(out_ptr + 1, tl.sum(y))


@pytest.mark.parametrize("other", [0, 50])
def test_the_masked_end_of_a_row_counts_in_full(other):
    x, out = -torch.arange(1.0, 513.0), torch.zeros(2)
    for n in (0, 1, 8, 33, 100, 249, 256):
        _totals_of_a_prefix[(1,)](x, out, n, other)
        rows = x.view(2, 256).masked_fill(torch.arange(256) >= n, other)
        assert out.tolist() == [rows[0].max().item(), rows[1].sum().item()]


def test_largest_block():
    x = small_integers(1024, 1024)
    check({"tl.cumsum(tl.trans(x), 1) - tl.sum(x, 1)[None, :]": x.T.cumsum(1) - x.sum(1)}, x=x)


def test_dot_accumulates_rows_that_only_a_later_store_wants():
    @triton.jit
    def kernel(a, out, steps):
        lanes = tl.arange(0, 16)
        tile = lanes[:, None] * 16 + lanes[None, :]
        block, total = tl.load(a + tile), tl.zeros((16, 16), tl.float32)
        for step in range(steps):
            wanted = lanes < step * 8
            total = tl.dot(block, block, total)
            tl.store(out + tile, total, wanted[:, None])

    a, out = small_integers(16, 16), torch.zeros(16, 16)
    kernel[(1,)](a, out, 3)
    assert_equal(out, 3 * a @ a)


@triton.jit
def plus_program(x):
    return x + tl.program_id(0)


def test_a_mapped_function_shares_a_scalar_with_its_kernel():
    @triton.jit
    def kernel(out):
        lanes = tl.arange(0, 4)
        tl.store(out + tl.program_id(0) * 4 + lanes, tl.map_elementwise(plus_program, lanes))

    out = torch.zeros(2, 4, dtype=torch.int32)
    kernel[(2,)](out)
    assert out.tolist() == [[0, 1, 2, 3], [1, 2, 3, 4]]


@triton.jit
def rotate_and_total(a, b, c, d, w, x, y, z):
    total = w + x + y + z
    return b, c, d, a, total, total, total, total


def test_map_elementwise_takes_neighbours_as_a_pack():
    x, i = normal(16, 2), small_integers(16, 2, dtype=torch.int32)
    mapped = "tl.map_elementwise(rotate_and_total, x, i, pack=4)"
    cases = {
        f"{mapped}[0]": x.view(8, 4).roll(-1, 1).view(16, 2),
        f"{mapped}[1]": i.view(8, 4).sum(1).repeat_interleave(4).view(16, 2).int(),
    }
    check(cases, x=x, i=i, rotate_and_total=rotate_and_total)
