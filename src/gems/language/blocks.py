"""Small functions for use inside kernels."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

_AS_USUAL = tl.constexpr("")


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


@tl.core.builtin
def concatenated(*tuples, _semantic=None):
    """Triton's own `+` fails on a tuple that holds None."""
    return tl.tuple([tl.constexpr(None) if item is None else item for each in tuples for item in each])


@tl.core.builtin
def result_at(results, index, _semantic=None):
    """One of a formula's results. A formula with only one returns no tuple."""
    return results[index] if isinstance(results, tl.tuple) else results


@triton.jit
def as_if_reloaded(x, STORED: tl.constexpr, VIEWED: tl.constexpr, WANTED: tl.constexpr):
    """What `read_operand` would give for `x`, had it been stored in one dtype and loaded in another."""
    x = convert(x, STORED)
    if VIEWED != STORED:
        x = x.to(VIEWED, bitcast=STORED != tl.int1 and VIEWED != tl.int1)
    return widen(convert(x, WANTED))


@triton.jit
def repeated(block, COUNT: tl.constexpr):
    """A tuple of `COUNT` of them, such as the first values of several accumulators."""
    blocks: tl.tuple = ()
    for _ in tl.static_range(COUNT):
        blocks += (block,)
    return blocks


@triton.jit
def unravel(position, sizes):
    """The coordinates of a row-major `position` in `sizes`, of which the first is not looked at."""
    coordinates = ()
    for dim in tl.static_range(len(sizes) - 1, 0, -1):
        coordinates = (position % sizes[dim],) + coordinates
        position = position // sizes[dim]
    if len(sizes) > 0:
        coordinates = (position,) + coordinates
    return coordinates


@triton.jit
def is_within(index, size):
    """`0 <= index < size`, for a block of one vector.

    It is written so that the CPU back end does not recognise a comparison. For one, it would work out at run
    time how many lanes are true, which on a single vector costs more than the mask.
    """
    return tl.minimum(tl.maximum(index, 0), size - 1) == index


@triton.jit
def offset_of(coordinates, strides):
    offset = coordinates[0] * strides[0]
    for dim in tl.static_range(1, len(coordinates)):
        offset += coordinates[dim] * strides[dim]
    return offset


@triton.jit
def read_operand(
    operand, strides, DTYPE: tl.constexpr, coordinates, active, EVICTION: tl.constexpr = _AS_USUAL
):
    """An array's elements, positions, or a number."""
    if strides is None:
        value = widen(convert(operand, DTYPE))
    elif operand.dtype.is_ptr():
        loaded = tl.load(operand + offset_of(coordinates, strides), active, eviction_policy=EVICTION)
        value = widen(convert(loaded, DTYPE))
    else:
        value = operand + offset_of(coordinates, strides)
    return value


class TilePlace(NamedTuple):
    """Where a tile lies. It spans the last two coordinates."""

    coordinates: Any
    row_limit: Any
    column_limit: Any
    # An array that is constant along a side of the tile is loaded once and then broadcast. A GPU would
    # otherwise lay it out unlike the other operands, and they would meet through shared memory.
    BROADCASTS_LOADS: tl.constexpr


@triton.jit
def read_tile(operand, strides, DTYPE: tl.constexpr, place, active, EVICTION: tl.constexpr = _AS_USUAL):
    """`read_operand`, at a `TilePlace`."""
    at = place.coordinates
    LAST: tl.constexpr = len(at) - 1
    if not place.BROADCASTS_LOADS or strides is None:
        value = read_operand(operand, strides, DTYPE, at, active)
    elif not isinstance(strides[LAST], tl.tensor) and strides[LAST] == 0:
        value = read_operand(operand, strides, DTYPE, at[:LAST], at[LAST - 1] < place.row_limit)
        value = tl.broadcast_to(value, active.shape)
    elif not isinstance(strides[LAST - 1], tl.tensor) and strides[LAST - 1] == 0:
        at = at[: LAST - 1] + (tl.zeros((), tl.int32), at[LAST])
        value = read_operand(operand, strides, DTYPE, at, at[LAST] < place.column_limit)
        value = tl.broadcast_to(value, active.shape)
    else:
        value = read_operand(operand, strides, DTYPE, at, active, EVICTION)
    return value


@tl.core.builtin
def apply_formula(
    formula, read, operands, strides, types, coordinates, active, _semantic=None, _generator=None
):
    """`formula` of the operands, as a tuple; without a formula, the operands. `read` is `read_operand`.

    This is Python because Triton makes a tensor of each constant in a tuple that it assigns. `read` is
    passed in so that Triton's cache sees the kernel depend on it.
    """

    def constant(value):
        return value if isinstance(value, tl.tensor | tl.tuple | tl.constexpr) else tl.constexpr(value)

    def strides_of(own):
        return own if isinstance(own, tl.tuple) and len(own) else None

    def call(function, values):
        return _generator.call_JitFunction(constant(function).value, list(map(constant, values)), {})

    values = [
        operand
        if constant(dtype).value is None
        else call(read, [operand, strides_of(own), dtype, coordinates, active])
        for operand, own, dtype in zip(operands, strides, types, strict=True)
    ]
    if (function := constant(formula).value) is None:
        return tl.tuple(values)
    results = call(function, values + [active] * (function.arg_names[-1:] == ["active"]))
    return (
        results
        if isinstance(results, tl.tuple)
        else tl.tuple([results] if isinstance(results, tl.tensor) else [])
    )


@triton.jit
def stream(pointers, mask=None, other=None):
    """Loads data that is read once and in order. On a CPU that prefetches what follows it."""
    return tl.load(pointers, mask, other, eviction_policy="evict_first")
