"""A `dot` prefetches the blocks that its loop loads next, and nothing else."""

import re

import pytest
import torch
import triton
import triton.language as tl

from . import targets

BLOCK, LINE, SHADOW = 128, 64, 1 << 21


@triton.jit
def product(out_ptr, a_ptr, b_ptr, n, k, a_stride, b_stride, TURNED: tl.constexpr):
    side = tl.arange(0, 128)
    rows, columns = side[:, None], side[None, :]
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, k, 128):
        a = tl.load(a_ptr + rows * a_stride + start + columns, start + columns < k, 0)
        at = columns * b_stride + start + rows if TURNED else (start + rows) * b_stride + columns
        total = tl.dot(a, tl.load(b_ptr + at, (start + rows < k) & (columns < n), 0), total)
    tl.store(out_ptr + rows * 128 + columns, total)


def with_prefetches_marked(llvm_ir):
    """Each one sets the byte that lies `SHADOW` bytes after its address."""
    mark = rf"%mark\2 = getelementptr i8, ptr \1, i64 {SHADOW}\nstore i8 1, ptr %mark\2"
    return re.sub(r"call .* @llvm\.prefetch\.p0\(ptr (%([\w.]+)),.*", mark, llvm_ir)


@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize(("isa", "dtype"), [("avx2", torch.float32), ("zen4", torch.bfloat16)])
def test_the_next_blocks_are_prefetched(isa, dtype, is_turned):
    memory = torch.zeros(2 * SHADOW, dtype=torch.uint8)
    a, b = memory[:SHADOW].view(dtype).view(2, -1, 512)
    n, k, out = 128, 2 * BLOCK + 64, torch.empty(BLOCK, BLOCK)
    lowering, passed = targets.lower(isa, product, (1,), out, a, b, n, k, 512, 512, is_turned)
    lowering.llvm_ir = with_prefetches_marked(lowering.llvm_ir)
    targets.run(lowering, passed, (1,))

    marked = memory[SHADOW:].view(-1, LINE).any(1)
    a[:BLOCK, BLOCK:k] = 1
    (b.T if is_turned else b)[BLOCK:k, :n] = 1
    assert torch.equal(marked, memory[:SHADOW].view(-1, LINE).any(1))
