"""A few rows times a packed weight, on a GPU: a program takes one panel, and many of its groups at once.

Each group adds `scale * sum(code * x) + offset * sum(x)` to an output. Converting an integer is slow, so a
code is put at the top of the fraction of 1.0 instead, which makes it `1 + code / 2^BITS`.
"""

import triton
import triton.language as tl

from ..language.blocks import stream, unravel, widen
from ..ops.quantized.kernels import finish
from .unpacking import PANEL, group_at, scale_and_offset

_FRACTION_BITS = tl.constexpr(23)
# The bits of 1.0. As an argument they are in a register, and masking and setting them is one instruction.
ONE = 0x3F800000


@triton.jit
def _above_one(word, one, PLACE: tl.constexpr, BITS: tl.constexpr):
    TOP: tl.constexpr = _FRACTION_BITS - BITS
    moved = word << (TOP - PLACE * BITS) if PLACE * BITS <= TOP else word >> (PLACE * BITS - TOP)
    return (moved & ((2**BITS - 1) << TOP) | one).to(tl.float32, bitcast=True)


@triton.jit
def packed_group_product(
    out, epilogue, x_ptr, x_strides, packed_ptr, m, n, k, one, WHOLE_GROUPS: tl.constexpr,
    BITS: tl.constexpr, GROUP: tl.constexpr, GROUPS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    CODES: tl.constexpr = 32 // BITS
    WORDS: tl.constexpr = GROUP // CODES
    panel, row = unravel(tl.program_id(0).to(INDEX), (1, m))
    groups, lane = tl.cdiv(k, GROUP), tl.arange(0, PANEL)[None, :]
    total = tl.zeros((GROUPS, PANEL), tl.float32)
    for first in range(0, groups, GROUPS):
        group = first + tl.arange(0, GROUPS)[:, None]
        words = group_at(packed_ptr, panel, group, k, BITS, GROUP) + lane
        inputs = x_ptr + row * x_strides[0] + group * GROUP * x_strides[1]
        scale, offset = scale_and_offset(stream(words + WORDS * PANEL, group < groups, 0))
        products, x_sum = tl.zeros((GROUPS, PANEL), tl.float32), tl.zeros((GROUPS, 1), tl.float32)
        for index in tl.static_range(WORDS):
            word = stream(words + index * PANEL, group < groups, 0)
            for place in tl.static_range(CODES):
                inner = index * CODES + place
                exists = group < groups if WHOLE_GROUPS else group * GROUP + inner < k
                x = widen(tl.load(inputs + inner * x_strides[1], exists, 0))
                products = tl.fma(_above_one(word, one, place, BITS), x, products)
                x_sum += x
        total += (products - x_sum) * (scale * 2**BITS) + offset * x_sum
    columns = panel * PANEL + lane
    finish(tl.sum(total, 0, keep_dims=True), out, epilogue, row, columns, columns < n)
