"""Small functions for use inside kernels."""

import triton
import triton.language as tl


@triton.jit
def widen(x):
    """Half types are computed in fp32."""
    if x.dtype == tl.float16 or x.dtype == tl.bfloat16:
        x = x.to(tl.float32)
    return x


@triton.jit
def convert(x, DTYPE: tl.constexpr):
    """As torch converts: to and from half types through fp32, from floats to small integers by wrapping."""
    if x.dtype != DTYPE:
        if DTYPE == tl.float16 or DTYPE == tl.bfloat16 or x.dtype == tl.float16 or x.dtype == tl.bfloat16:
            x = x.to(tl.float32)
        if x.dtype.is_floating() and (DTYPE == tl.uint8 or DTYPE == tl.int8 or DTYPE == tl.int16):
            x = x.to(tl.int64 if DTYPE == tl.uint8 else tl.int32)
        x = x.to(DTYPE)
    return x


@triton.jit
def store(ptr, x, mask):
    tl.store(ptr, convert(x, ptr.dtype.element_ty), mask)


@tl.core.builtin
def reduce_with(blocks, axis, combine, _semantic=None, _generator=None):
    """`tl.reduce`, for a combiner that is a kernel's argument."""
    return tl.reduce(blocks, axis, combine.value, _semantic=_semantic, _generator=_generator)


@tl.core.builtin
def scan_with(blocks, axis, combine, _semantic=None, _generator=None):
    """`tl.associative_scan`, for a combiner that is a kernel's argument."""
    return tl.associative_scan(blocks, axis, combine.value, _semantic=_semantic, _generator=_generator)


@triton.jit
def unravel(position, sizes):
    """The coordinates of a row-major `position` in `sizes`."""
    coordinates = ()
    for dim in tl.static_range(len(sizes) - 1, 0, -1):
        coordinates = (position % sizes[dim],) + coordinates
        position = position // sizes[dim]
    if len(sizes) > 0:
        coordinates = (position,) + coordinates
    return coordinates


@triton.jit
def offset_of(coordinates, strides):
    offset = coordinates[0] * strides[0]
    for dim in tl.static_range(1, len(coordinates)):
        offset += coordinates[dim] * strides[dim]
    return offset


@triton.jit
def read_operands(operands, strides, types, coordinates, active):
    """What a formula receives: an array's elements, a number, or anything else as it was given."""
    values = ()
    for k in tl.static_range(len(operands)):
        if types[k] is None:
            values += (operands[k],)
        elif strides[k] is None:
            values += (widen(convert(operands[k], types[k])),)
        elif operands[k].dtype.is_ptr():
            element = tl.load(operands[k] + offset_of(coordinates, strides[k]), active)
            values += (widen(convert(element, types[k])),)
        else:
            values += (operands[k] + offset_of(coordinates, strides[k]),)
    return values
