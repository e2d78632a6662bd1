"""Where values belong in a sorted sequence, and whether they occur in it."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...language.blocks import widen
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.dtypes import NUMERIC, result_type
from ...meta.shapes import Shape
from ...plan.builder import empty
from ...plan.number import Number
from ...templates.copying import cast, contiguous, full
from ...templates.elementwise import elementwise
from ...templates.operands import As, Pointer
from .rows import sort_rows

# Up to this size, comparing with every member beats the gathers of a bisection. A larger set is sorted and
# searched.
_MOST_COMPARED = 64


@triton.jit
def bisect(sorted_ptr, row_start, size, steps, value, PRECEDES: tl.constexpr, active):
    """How many elements precede `value`. It probes where torch does, which shows in a row with NaNs."""
    low = tl.zeros(active.shape, size.dtype)
    high = low + size
    for _ in range(steps):
        middle, is_open = low + ((high - low) >> 1), active & (low < high)
        precedes = is_open & PRECEDES(widen(tl.load(sorted_ptr + (row_start + middle), is_open)), value)
        low, high = tl.where(precedes, middle + 1, low), tl.where(precedes, high, middle)
    return low


@triton.jit
def _is_below(element, value):
    return element < value


@triton.jit
def _is_not_at_least(element, value):
    return ~(element >= value)


@triton.jit
def _is_not_above(element, value):
    return ~(element > value)


def _shape_of(values: Array | Number) -> Shape:
    return values.shape if isinstance(values, Array) else ()


@op("searchsorted.Tensor", "searchsorted.Scalar", dynamic=["self"])
def searchsorted(
    sequence: Array, values: Array | Number,
    *, out_int32: bool, right: bool, side: str | None, sorter: Array | None,
) -> Array:  # fmt: skip
    shape, dtype = _shape_of(values), result_type([sequence, values])
    require(dtype in NUMERIC and side in ((None, "right") if right else (None, "left", "right")))
    require(sequence.ndim == 1 or (sequence.ndim > 1 and sequence.shape[:-1] == shape[:-1]))
    size = sequence.shape[-1]
    require(not out_int32 or size < 2**31 - 1)
    if sorter:
        require(sorter.shape == sequence.shape and sorter.dtype == torch.int64)
        sequence = call("gather", sequence, -1, sorter)
    sequence = contiguous(cast(sequence, dtype))
    starts = iota(shape, [*sequence.strides[:-1], 0] if sequence.ndim > 1 else [0] * len(shape))
    precedes = _is_not_above if right or side == "right" else _is_not_at_least
    out = empty(shape, torch.int32 if out_int32 else torch.int64)
    elementwise(bisect, out, Pointer(sequence), starts, size, size.bit_length(), As(values, dtype), precedes)
    return out


@op("bucketize.Tensor", "bucketize.Scalar", dynamic=["self"])
def bucketize(values: Array | Number, boundaries: Array, *, out_int32: bool, right: bool) -> Array:
    require(boundaries.ndim == 1)
    return searchsorted(boundaries, values, out_int32=out_int32, right=right, side=None, sorter=None)


@triton.jit
def _is_among(value, set_ptr, size, INVERT: tl.constexpr, active):
    is_found = tl.zeros(active.shape, tl.int1)
    for k in range(size):
        is_found |= widen(tl.load(set_ptr + k)) == value
    return is_found != INVERT


@triton.jit
def _is_among_sorted(value, set_ptr, size, steps, INVERT: tl.constexpr, active):
    position = bisect(set_ptr, 0, size - 1, steps, value, _is_below, active)
    return (widen(tl.load(set_ptr + position, active)) == value) != INVERT


@op("isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor", dynamic=["element", "test_element"])
def isin(values: Array | Number, among: Array | Number, *, assume_unique: bool, invert: bool) -> Array:
    require(torch.bool not in (values.promotion[1], among.promotion[1]))
    out, dtype = empty(_shape_of(values), torch.bool), result_type([values, among])
    members = contiguous(cast(among, dtype)) if isinstance(among, Array) else full([1], among, dtype)
    size = members.numel
    if size <= _MOST_COMPARED:
        elementwise(_is_among, out, As(values, dtype), Pointer(members), size, invert)
    else:
        members, _ = sort_rows(members.view(1, size))
        elementwise(
            _is_among_sorted, out, As(values, dtype), Pointer(members), size, size.bit_length(), invert
        )
    return out
