"""How kernels read packed weights. packing.py describes the format."""

import triton
import triton.language as tl

from ..language.blocks import stream
from . import packing

PANEL = tl.constexpr(packing.PANEL)


@triton.jit
def scale_and_offset(word):
    """A bf16 is the upper half of an fp32."""
    return (word << 16).to(tl.float32, bitcast=True), (word & -0x10000).to(tl.float32, bitcast=True)


@triton.jit
def group_at(packed_ptr, panel, group, k, BITS: tl.constexpr, GROUP: tl.constexpr):
    """A group's first word, in a panel's first lane."""
    WORDS: tl.constexpr = GROUP * BITS // 32
    return packed_ptr + (panel * tl.cdiv(k, GROUP) + group) * (WORDS + 1) * PANEL


@triton.jit
def read_packed(weights, first_k, first_n, k, n, BLOCK_K: tl.constexpr, BLOCK_N: tl.constexpr):
    """A tile for `quantized_matmul`. `weights`: the words, the bits of a code, and the size of a group.

    Beyond the edges the last panel and the last group repeat.
    """
    BITS: tl.constexpr = weights[1]
    GROUP: tl.constexpr = weights[2]
    WORDS: tl.constexpr = GROUP * BITS // 32
    groups, panels = tl.cdiv(k, GROUP), tl.cdiv(n, PANEL)
    group = tl.minimum(first_k // GROUP + tl.arange(0, BLOCK_K // GROUP), groups - 1)
    panel = tl.minimum(first_n // PANEL + tl.arange(0, BLOCK_N // PANEL), panels - 1)
    word = tl.arange(0, WORDS)[None, :, None, None, None]
    shift = BITS * tl.arange(0, 32 // BITS)[None, None, :, None, None]
    at = group_at(
        weights[0], panel[None, None, None, :, None], group[:, None, None, None, None], k, BITS, GROUP
    )
    at += tl.arange(0, PANEL)[None, None, None, None, :]
    scale, offset = scale_and_offset(stream(at + WORDS * PANEL))
    codes = stream(at + word * PANEL) >> shift & (2**BITS - 1)
    return tl.reshape(tl.fma(codes.to(tl.float32), scale, offset), (BLOCK_K, BLOCK_N))


@triton.jit
def weight_at(column, inner, packed_ptr, n, k, BITS: tl.constexpr, GROUP: tl.constexpr, active):
    """A formula for `elementwise`."""
    exists = (column >= 0) & (column < n)
    tl.device_assert(exists, "index out of range", mask=active)
    at = group_at(packed_ptr, column // PANEL, inner // GROUP, k, BITS, GROUP) + column % PANEL
    bit = inner % GROUP * BITS
    scale, offset = scale_and_offset(tl.load(at + GROUP * BITS // 32 * PANEL, active & exists))
    code = tl.load(at + bit // 32 * PANEL, active & exists) >> bit % 32 & (2**BITS - 1)
    return tl.fma(code.to(tl.float32), scale, offset)
