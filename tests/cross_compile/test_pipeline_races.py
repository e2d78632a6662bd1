"""The check for pipeline races, on a kernel that has one and on the same kernel mended."""

import pytest
import triton
import triton.language as tl
from packaging.version import Version
from triton.compiler import ASTSource

from gems.backends.launching import EXACT, run_stages

from ..emulation import GPUS, keeping_ttgir
from ..pipeline_races import overwritten_operands


@triton.jit
def product_and_row_sums(out, sums, a, b, blocks, WITH_SUMS: tl.constexpr, STAGES: tl.constexpr):
    rows = tl.arange(0, 64)
    offsets = rows[:, None] * 64 + rows[None, :]
    product, total = tl.zeros((64, 64), tl.float32), tl.zeros((64,), tl.float32)
    for block in tl.range(blocks, num_stages=STAGES):
        left, right = tl.load(a + block * 4096 + offsets), tl.load(b + block * 4096 + offsets)
        if WITH_SUMS:
            total += tl.sum(left.to(tl.float32), 1)
        product = tl.dot(left, right, product)
    tl.store(out + offsets, product)
    tl.store(sums + rows, total)


@pytest.mark.parametrize(
    "with_sums, stages, races", [(True, 2, 1), (True, 3, 1), (True, 1, 0), (False, 2, 0), (False, 3, 0)]
)
def test_a_tile_with_two_uses_is_overwritten_if_it_is_pipelined(with_sums, stages, races):
    if races and Version(triton.__version__).release[:2] > (3, 9):
        pytest.skip("a later Triton may have mended its pipeliner")
    types = ["*fp32", "*fp32", "*bf16", "*bf16", "i32", "constexpr", "constexpr"]
    source = ASTSource(
        product_and_row_sums,
        dict(zip(product_and_row_sums.arg_names, types, strict=True)),
        {"WITH_SUMS": with_sums, "STAGES": stages},
        {(position,): [["tt.divisibility", 16]] for position in range(4)},
    )
    with keeping_ttgir():
        _, facts = run_stages(source, GPUS["sm_90"][1], EXACT)
    assert len(overwritten_operands(facts["ttgir"])) == races
