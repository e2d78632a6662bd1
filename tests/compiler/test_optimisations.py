"""Each optimisation changes the code of a kernel that it is meant for, and no result."""

import pytest
import torch
import triton
import triton.language as tl

from gems.compiler.optimisations import ALL, Optimisation

from . import targets
from .sources import assert_equal, jit, small_integers


@triton.jit
def normalise(x, out, n):
    columns = tl.arange(0, 256)
    row = tl.load(x + columns, columns < n, 0)
    tl.store(out + columns, row - tl.sum(row) - tl.max(row), columns < n)


@triton.jit
def two_copies(x, out, n):
    columns = tl.arange(0, 64)
    tl.store(out + columns, tl.sum(tl.load(x + columns)))
    tl.store(x + 64 + columns, (n * 3).to(tl.float32))


@triton.jit
def product(x, out, n):
    """Its right operand lies transposed in memory."""
    lanes, total = tl.arange(0, 16), tl.zeros((16, 16), tl.float32)
    tile, inside = lanes[:, None] * 16 + lanes[None, :], lanes < n
    left, right = x + tile, x + lanes[:, None] + lanes[None, :] * 16
    for _ in range(n):
        total = tl.dot(tl.load(left, inside[None, :], 0), tl.load(right, inside[:, None], 0), total)
        left += 1
    tl.store(out + tile, total, inside[:, None] & inside[None, :])


@triton.jit
def column_sums(x, out, n):
    rows, columns = tl.arange(0, 64), tl.arange(0, 8)
    tile = tl.load(x + rows[:, None] * 8 + columns[None, :], columns[None, :] < n - 6, 0)
    tl.store(out + columns, tl.sum(tile, 0) + tl.argmax(tile, 0))


def in_ir(text):
    return lambda lowering: lowering.describe_ir().count(text)


def in_llvm(text):
    return lambda lowering: lowering.llvm_ir.count(text)


def loops(lowering):
    return lowering.describe_schedule().count("loop over")


def scratch_bytes(lowering):
    return lowering.context.arena.size


def carried_pointers(lowering):
    ops = lowering.function.body.walk()
    return sum(bool(value.element.pointee) for op in ops if op.name == "for" for value in op.results)


MORE, FEWER = 1, -1
# A kernel, and something in its code of which the optimisation makes more or fewer.
SIGNS = {
    Optimisation.IDLE_RESHAPES: (normalise, in_ir("= reshape"), FEWER),
    Optimisation.DEAD_CODE: (normalise, in_ir("= reshape"), FEWER),
    Optimisation.CARRIED_OFFSETS: (product, carried_pointers, FEWER),
    Optimisation.ORIENTATION: (product, in_ir("= transpose"), MORE),
    Optimisation.DOT_EXTENTS: (product, in_ir("= extent"), MORE),
    Optimisation.LAZY_BLOCKS: (normalise, scratch_bytes, FEWER),
    Optimisation.IN_PLACE_UPDATES: (product, in_llvm("llvm.memcpy"), FEWER),
    Optimisation.LOOP_FUSION: (normalise, loops, FEWER),
    Optimisation.SCALAR_HOISTING: (two_copies, loops, FEWER),
    Optimisation.UNMASKED_LOOPS: (normalise, in_llvm("load  <32 x float>"), MORE),
    Optimisation.MASKED_OFF_TAILS: (normalise, in_llvm("fadd <32 x float>"), MORE),
    Optimisation.PREFETCH: (normalise, in_llvm("llvm.prefetch"), MORE),
    Optimisation.PARTIAL_TOTALS: (column_sums, scratch_bytes, MORE),
    Optimisation.IN_PLACE_OPERANDS: (product, in_llvm("ptrtoint"), MORE),
    Optimisation.UNCLEARED_TOTALS: (product, in_llvm("llvm.memset"), MORE),
}


@pytest.mark.parametrize("optimisation", Optimisation, ids=lambda each: each.name)
def test_fires_and_changes_no_result(optimisation):
    kernel, count, direction = SIGNS[optimisation]
    counts, memory = [], []
    for enabled in (ALL, ~optimisation):
        x, out = small_integers(512), torch.zeros(256)
        counts.append(count(targets.lower("avx2", kernel, (1,), x, out, 11, enabled=enabled)[0]))
        targets.run(*targets.lower(targets.HOST, kernel, (1,), x, out, 11, enabled=enabled), (1,))
        memory.append(torch.cat([x, out]))
    assert (counts[0] - counts[1]) * direction > 0, counts
    assert_equal(*memory)


def test_all_three_dimensions_of_a_product_are_bounded():
    lowering, _ = targets.lower("avx2", product, (1,), torch.zeros(1), torch.zeros(1), 11)
    (dot,) = (op for op in lowering.function.body.walk() if op.name == "dot")
    assert [extent.op.name for extent in dot.operands[3:]] == ["extent"] * 3


def test_only_what_a_product_reads_of_its_right_operand_is_transposed():
    lowering, _ = targets.lower("avx2", product, (1,), torch.zeros(1), torch.zeros(1), 11)
    (transpose,) = (op for op in lowering.function.body.walk() if op.name == "transpose")
    assert [extent.op.name for extent in transpose.operands[1:]] == ["extent"] * 2


_PARTLY_STORED = """
@triton.jit
def kernel(a, b, out, marks, start, limit):
    lanes = tl.arange(0, 32)
    tile = lanes[:, None] * 32 + lanes[None, :]
    product = tl.dot(tl.load(a + tile), tl.load(b + tile))
    tl.store(out + tile, product, (start + lanes < limit)[:, None])
    most = tl.minimum(tl.max(tl.max(product, 1), 0), 64.0).to(tl.int32)
    {}
"""
USES = {
    "for k in range(most): tl.store(marks + k, 1)": range(9),
    "for k in range(most, 12): tl.store(marks + k, 1)": range(9, 12),
    "for k in range(0, 30, most + 1): tl.store(marks + k, 1)": range(0, 30, 10),
    "while most > 7: most -= 1; tl.store(marks + most, 1)": [7, 8],
    "if most == 9: tl.store(marks, 1)": [0],
    "tl.atomic_add(marks + most, 1)": [9],
}


@pytest.mark.parametrize("use", USES)
def test_rows_of_a_product_that_are_not_stored_still_reach_other_uses(use):
    b, marks = torch.ones(32, 32), torch.zeros(65, dtype=torch.int32)
    b[30, 4] = 9
    jit(_PARTLY_STORED.format(use))[(1,)](torch.eye(32), b, torch.zeros(32, 32), marks, 0, 3)
    assert marks.nonzero().flatten().tolist() == list(USES[use])


def test_a_limit_that_is_further_from_the_start_than_an_integer_holds():
    b, out = small_integers(32, 32), torch.zeros(32, 32)
    jit(_PARTLY_STORED.format("pass"))[(1,)](torch.eye(32), b, out, out, -(2**40), 2**63 - 1)
    assert_equal(out, b)
