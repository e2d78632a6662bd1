"""A few rows times a packed weight, as in decoding: the weights are streamed, and never stored as floats.

A lane is an output, and each group adds `scale * sum(code * x) + offset * sum(x)` to it. One kernel turns
each group of `x` into *terms*, which make the first sum cheap, and stores the second after them. Another
multiplies. The terms are floats for int8 weights, and words of four int8 for int4 weights.
"""

import torch
import triton
import triton.language as tl

from ..language import libdevice
from ..language.blocks import stream, unravel, widen
from ..language.bytes import dp4a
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
# Where a group's int8 terms lie: their words come first.
_START = tl.constexpr(INT4.group // 4)
_STEP = _START + 1


def terms_of(x: Array, format: Format) -> Array:
    (m, k), write = x.shape, _write_bytes if format == INT4 else _write_floats
    terms = empty((m, cdiv(k, format.group), format.group + 1), torch.float32)
    launch(
        prepare_terms, m * cdiv(terms.shape[1], _GROUPS_IN_A_BLOCK), terms, x, x.strides, k,
        write, format.group, _GROUPS_IN_A_BLOCK,
    )  # fmt: skip
    return terms


def multiply_rows(
    out: Array, terms: Array, packed: Array, format: Format, epilogue: Epilogue, bands: int
) -> None:
    (m, n), (panels, groups, _, _) = out.shape, packed.shape
    launch(
        packed_row_product, m * cdiv(panels, bands), strided(out), epilogue.arguments(out), terms, packed,
        m, n, groups * format.group, _times_bytes if format == INT4 else _times_floats, format.bits,
        format.group, bands,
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
        scale, offset = scale_and_offset(stream(words + WORDS * PANEL))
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
            low, at = stream(words + (first + index) * PANEL), terms + 4 * (first + index)
            high = low >> 16
            # A chain for each word, so that one need not wait for another.
            chain = (low & 0xFF).to(tl.float32) * tl.load(at)
            chain = tl.fma((low & 0xFF00).to(tl.float32), tl.load(at + 1), chain)
            chain = tl.fma((high & 0xFF).to(tl.float32), tl.load(at + 2), chain)
            total += tl.fma((high & 0xFF00).to(tl.float32), tl.load(at + 3), chain)
    return total


@triton.jit
def _write_bytes(terms, x):
    """Rounds `x` to int8. Of each eight, the even ones go first: they meet a word's low nibbles."""
    step = tl.max(tl.abs(x)) / 127
    rounded = libdevice.rint(x / tl.where(step > 0, step, 1)).to(tl.int32)
    place = tl.arange(0, x.shape[0])
    source = (place & -8) + 2 * (place & 3) + (place >> 2 & 1)
    tl.store(terms.to(tl.pointer_type(tl.int8)) + place, tl.gather(rounded, source, 0).to(tl.int8))
    tl.store(terms.to(tl.pointer_type(tl.int32)) + _START, -8 * tl.sum(rounded))
    tl.store(terms + _STEP, step)


@triton.jit
def _times_bytes(words, terms, x_sum, WORDS: tl.constexpr):
    """Only `code - 8` meets the rounded `x`, which keeps the error small."""
    quads = terms.to(tl.pointer_type(tl.int32))
    total = tl.broadcast_to(tl.load(quads + _START), words.shape)
    for index in tl.static_range(WORDS):
        word = stream(words + index * PANEL)
        total = dp4a(word & 0x0F0F0F0F, tl.load(quads + 2 * index), total)
        total = dp4a(word >> 4 & 0x0F0F0F0F, tl.load(quads + 2 * index + 1), total)
    return tl.fma(total.to(tl.float32), tl.load(terms + _STEP), 8 * x_sum)
