"""Values as integers that compare in torch's order.

A key stands for a value. A word has a key in its upper half and the value's position in its lower half.
No two words of a row are equal, so whatever sorts them sorts the values stably.
"""

import torch
import triton
import triton.language as tl

from ...meta.array import Array, iota

KEY_TYPES = {1: torch.int16, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # By the size of a value.


def word_type(x: Array) -> torch.dtype:
    return torch.int32 if x.dtype.itemsize <= 2 and x.shape[-1] <= 2**16 else torch.int64


def row_starts(x: Array) -> Array:
    """The offset of each row of a matrix, as a column."""
    return iota([x.shape[0], 1], [x.strides[0], 0])


@triton.jit
def key_of(x, flip):
    """All NaNs are equal and greatest, and -0 is 0. A `flip` of -1 reverses the order; one of 0 keeps it."""
    BITS: tl.constexpr = x.dtype.primitive_bitwidth
    if x.dtype.is_floating():
        bits = x.to(tl.int16 if BITS == 16 else tl.int32 if BITS == 32 else tl.int64, bitcast=True)
        GREATEST: tl.constexpr = (1 << (BITS - 1)) - 1
        INFINITY: tl.constexpr = GREATEST >> x.dtype.fp_mantissa_width << x.dtype.fp_mantissa_width
        magnitude = bits & GREATEST
        key = tl.where(magnitude > INFINITY, INFINITY + 1, tl.where(bits < 0, -magnitude, magnitude))
    elif BITS == 8:
        key = x.to(tl.int16)
    else:
        key = x
    return key ^ flip.to(key.dtype)


@triton.jit
def word_at(row_ptr, position, flip, active, WORD: tl.constexpr):
    key = key_of(tl.load(row_ptr + position, active), flip)
    return (key.to(WORD) << (WORD.primitive_bitwidth // 2)) | position.to(WORD)


@triton.jit
def padded(word, active):
    """Words that do not exist sort last."""
    return tl.where(active, word, (1 << (word.dtype.primitive_bitwidth - 1)) - 1)


@triton.jit
def unpack(word, row_start, x_ptr, active):
    """The value, read again since its key has lost the signs of zeros and NaNs, and its position."""
    position = (word & ((1 << (word.dtype.primitive_bitwidth // 2)) - 1)).to(tl.int32)
    return tl.load(x_ptr + (row_start + position), active), position
