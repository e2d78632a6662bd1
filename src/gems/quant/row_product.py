"""A few rows times a packed weight, as in decoding: the weights are streamed, and never stored as floats.

A lane is an output, and each group adds `scale * sum(code * x) + offset * sum(x)` to it. One kernel turns
each group of `x` into *terms*, which make the first sum cheap, and stores the second after them. Another
multiplies. The terms are floats for int8 weights, and pairs of int8 for int4 weights.
"""

import torch
import triton
import triton.language as tl

from ..language import libdevice
from ..language.blocks import unravel, widen
from ..meta.array import Array
from ..meta.shapes import cdiv
from ..ops.quantized.kernels import finish
from ..ops.quantized.matmul import Epilogue, strided
from ..plan.builder import empty
from ..plan.launch import launch
from .packing import INT4, Format
from .unpacking import PANEL, group_at, scale_and_offset

_GROUPS_IN_A_BLOCK = 32
# Words. The CPU compiler gives a longer body narrower vectors, which then read memory out of order.
_UNROLL = tl.constexpr(2)
# Where a group's int8 terms lie: the pairs come first.
_PAIRS = tl.constexpr(INT4.group // 2)
_START, _STEP = _PAIRS, _PAIRS + 1


def multiply_rows(
    out: Array, x: Array, packed: Array, format: Format, epilogue: Epilogue, bands: int
) -> None:
    (m, n), k, (panels, groups, _, _) = out.shape, x.shape[1], packed.shape
    write, multiply = (_write_pairs, _times_pairs) if format == INT4 else (_write_floats, _times_floats)
    terms = empty((m, groups, format.group + 1), torch.float32)
    launch(
        prepare_terms, m * cdiv(groups, _GROUPS_IN_A_BLOCK), terms, x, x.strides, k,
        write, format.group, _GROUPS_IN_A_BLOCK,
    )  # fmt: skip
    launch(
        packed_row_product, m * cdiv(panels, bands), strided(out), epilogue.arguments(out), terms, packed,
        m, n, k, multiply, format.bits, format.group, bands,
    )  # fmt: skip


@triton.jit
def prepare_terms(
    terms_ptr, x_ptr, x_strides, k,
    WRITE: tl.constexpr, GROUP: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    groups = tl.cdiv(k, GROUP)
    row, block = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(groups, BLOCK)))
    x_ptr += row * x_strides[0]
    for group in range(block * BLOCK, tl.minimum(groups, (block + 1) * BLOCK)):
        inner = group * GROUP + tl.arange(0, GROUP)
        x = widen(tl.load(x_ptr + inner * x_strides[1], inner < k, 0))
        terms = terms_ptr + (row * groups + group) * (GROUP + 1)
        WRITE(terms, x)
        tl.store(terms + GROUP, tl.sum(x))


@triton.jit
def packed_row_product(
    out, epilogue, terms_ptr, packed_ptr, m, n, k,
    MULTIPLY: tl.constexpr, BITS: tl.constexpr, GROUP: tl.constexpr, BANDS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A program takes a panel from each of `BANDS`: a CPU fetches several distant streams faster than one."""
    WORDS: tl.constexpr = GROUP * BITS // 32
    groups, panels = tl.cdiv(k, GROUP), tl.cdiv(n, PANEL)
    first, row = unravel(tl.program_id(0).to(INDEX), (1, m))
    panel, lane = (
        (first + tl.cdiv(panels, BANDS) * tl.arange(0, BANDS))[:, None],
        tl.arange(0, PANEL)[None, :],
    )
    total = tl.zeros((BANDS, PANEL), tl.float32)
    for group in range(groups):
        terms = terms_ptr + (row * groups + group) * (GROUP + 1)
        words = group_at(packed_ptr, tl.minimum(panel, panels - 1), group, k, BITS, GROUP) + lane
        x_sum = tl.load(terms + GROUP)
        scale, offset = scale_and_offset(tl.load(words + WORDS * PANEL))
        total += tl.fma(MULTIPLY(words, terms, x_sum, WORDS), scale, offset * x_sum)
    columns = panel * PANEL + lane
    finish(total, out, epilogue, row, columns, columns < n)


@triton.jit
def _write_floats(terms, x):
    """Every other code is masked but not shifted down. Its `x` is divided by 256 instead."""
    place = tl.arange(0, x.shape[0])
    tl.store(terms + place, tl.where(place & 1 == 0, x, x * (1 / 256)))


@triton.jit
def _times_floats(words, terms, x_sum, WORDS: tl.constexpr):
    total = tl.zeros(words.shape, tl.float32)
    for first in range(0, WORDS, _UNROLL):
        for index in tl.static_range(_UNROLL):
            low, at = tl.load(words + (first + index) * PANEL), terms + 4 * (first + index)
            high = low >> 16
            total = tl.fma((low & 0xFF).to(tl.float32), tl.load(at), total)
            total = tl.fma((low & 0xFF00).to(tl.float32), tl.load(at + 1), total)
            total = tl.fma((high & 0xFF).to(tl.float32), tl.load(at + 2), total)
            total = tl.fma((high & 0xFF00).to(tl.float32), tl.load(at + 3), total)
    return total


@triton.jit
def _write_pairs(terms, x):
    """Rounds `x` to int8, and joins the two elements whose codes are 16 bits apart in a word."""
    step = tl.max(tl.abs(x)) / 127
    rounded = libdevice.rint(x / tl.where(step > 0, step, 1)).to(tl.int32)
    pair = tl.arange(0, _PAIRS)
    low = (pair >> 2 << 3) + (pair & 3)
    integers = terms.to(tl.pointer_type(tl.int32))
    tl.store(integers + pair, (tl.gather(rounded, low, 0) << 16) + tl.gather(rounded, low + 4, 0))
    tl.store(integers + _START, 0x8000 - (8 * tl.sum(rounded) << 16))
    tl.store(terms + _STEP, step)


@triton.jit
def _times_pairs(words, terms, x_sum, WORDS: tl.constexpr):
    """One 32-bit multiplication does two: the upper half of `(a + (b << 16)) * ((x << 16) + y)` is `ax + by`.

    The starting value keeps each half within its 16 bits. The lower one gathers 16 products `ay` of at most
    15 * 127 around 0x8000. The upper one ends as the sum of 32 `(code - 8) * x`, each at most 8 * 127.
    """
    integers = terms.to(tl.pointer_type(tl.int32))
    total = tl.load(integers + _START)
    for index in tl.static_range(WORDS):
        word = tl.load(words + index * PANEL)
        for code in tl.static_range(4):
            total += (word >> 4 * code & 0x000F000F) * tl.load(integers + 4 * index + code)
    return tl.fma((total >> 16).to(tl.float32), tl.load(terms + _STEP), 8 * x_sum)
