"""Values as integers that compare in torch's order.

A key stands for a value. A packed key has that key in its upper half and the value's position in its lower
half. No two packed keys of a row are equal, so whatever sorts them sorts the values stably.
"""

import torch
import triton
import triton.language as tl

from ...meta.array import Array, iota

KEY_TYPES = {1: torch.int16, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # By the size of a value.


def packed_key_type(dtype: torch.dtype, row_length: int) -> torch.dtype:
    return torch.int32 if dtype.itemsize <= 2 and row_length <= 2**16 else torch.int64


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
def load_packed_key(row_ptr, position, flip, active, PACKED: tl.constexpr):
    key = key_of(tl.load(row_ptr + position, active), flip)
    return (key.to(PACKED) << (PACKED.primitive_bitwidth // 2)) | position.to(PACKED)


@triton.jit
def padded(key, active):
    """Keys that do not exist sort last."""
    return tl.where(active, key, (1 << (key.dtype.primitive_bitwidth - 1)) - 1)


@triton.jit
def position_in(packed):
    return (packed & ((1 << (packed.dtype.primitive_bitwidth // 2)) - 1)).to(tl.int32)


@triton.jit
def unpack(packed, row_start, x_ptr, active):
    """The value, read again since its key has lost the signs of zeros and NaNs, and its position."""
    position = position_in(packed)
    return tl.load(x_ptr + (row_start + position), active), position
