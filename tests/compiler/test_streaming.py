"""What kernels for packed weights need of the compiler: dot products of bytes, and prefetching."""

import pytest
import torch
import triton
import triton.language as tl

from gems.language.blocks import stream
from gems.language.bytes import dp4a, portable_dp4a

from . import targets


@triton.jit
def byte_dots(codes, values, totals, DOT: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(totals + at, DOT(tl.load(codes + at), tl.load(values + at), tl.load(totals + at)))


@triton.jit
def own_dp4a(codes, values, total):
    return dp4a(codes, values, total)


@pytest.mark.parametrize("isa", ["sse2", "avx2", "avxvnni", "avx512", "avx512vnni", "neon", "dotprod"])
@pytest.mark.parametrize(
    ("dot", "block"), [(own_dp4a, 1), (own_dp4a, 2), (own_dp4a, 64), (portable_dp4a, 64)]
)
def test_dp4a(isa, dot, block):
    if why := targets.obstacle(isa):
        pytest.skip(why)
    torch.manual_seed(0)
    codes, values = (torch.randint(low, 128, (128, 4), dtype=torch.int8) for low in (0, -128))
    codes[:2], values[0], values[1] = 127, -128, 127
    totals, grid = torch.arange(128, dtype=torch.int32), (128 // block,)
    expected = totals + (codes.int() * values).sum(1)
    words = (each.view(torch.int32) for each in (codes, values))
    targets.run(*targets.lower(isa, byte_dots, grid, *words, totals, dot, block), grid)
    assert totals.tolist() == expected.tolist()


@triton.jit
def copy(source, destination, IS_STREAMED: tl.constexpr):
    at = tl.arange(0, 16)
    tl.store(destination + at, stream(source + at) if IS_STREAMED else tl.load(source + at))


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_streamed_load_is_prefetched(is_streamed):
    lowering, _ = targets.lower("avx512", copy, (1,), torch.zeros(16), torch.zeros(16), is_streamed)
    assert ("llvm.prefetch" in lowering.llvm_ir) == is_streamed
