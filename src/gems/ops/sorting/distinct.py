"""One value for each run of equal ones. A running count of the changes numbers the runs."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...meta.array import Array, iota
from ...meta.declining import require
from ...plan.builder import empty, read_to_host
from ...templates.copying import bits, contiguous, fill
from ...templates.elementwise import elementwise, for_each
from ...templates.operands import Pointer
from .rows import sort_rows

Distinct = tuple[Array, Array, Array]  # The values, each element's number among them, and their counts.


@triton.jit
def _differs(x, y):
    return x != y


@triton.jit
def _store_start(position, is_change, number, starts_ptr, active):
    tl.store(starts_ptr + number, position, active & (is_change | (position == 0)))


@triton.jit
def _value_at(start, x_ptr, active):
    return tl.load(x_ptr + start, active)


@triton.jit
def _length(number, starts_ptr, count, size, active):
    end = tl.load(starts_ptr + (number + 1), active & (number + 1 < count), size)
    return end - tl.load(starts_ptr + number, active)


@triton.jit
def _store_inverse(number, position, out_ptr, active):
    tl.store(out_ptr + position, number, active)


def _run_length_encode(x: Array, with_counts: bool) -> Distinct:
    """`x` is a contiguous vector."""
    size = x.numel
    if not size:
        return empty([0], x.dtype), empty([0], torch.int64), empty([0], torch.int64)
    changes = empty([size], torch.bool)
    fill(changes.narrow(0, 0, 1), False)
    elementwise(_differs, changes.narrow(0, 1, size - 1), x.narrow(0, 1, size - 1), x.narrow(0, 0, size - 1))
    numbers = call("cumsum", changes, 0)
    count = read_to_host(numbers.select(0, size - 1)) + 1

    starts, values = empty([count], torch.int64), empty([count], x.dtype)
    for_each(_store_start, [size], iota([size]), changes, numbers, Pointer(starts))
    elementwise(_value_at, bits(values), starts, Pointer(bits(x)))
    counts = empty([count if with_counts else 0], torch.int64)
    elementwise(_length, counts, iota(counts.shape), Pointer(starts), count, size)
    return values, numbers, counts


@op("unique_consecutive")
def unique_consecutive(x: Array, with_inverse: bool, with_counts: bool, dim: int | None) -> Distinct:
    require(dim is None or (dim == 0 and x.ndim == 1), "whole slices")
    values, numbers, counts = _run_length_encode(contiguous(x).view(x.numel), with_counts)
    return values, numbers.view(*x.shape) if with_inverse else empty([0], torch.int64), counts


@op("_unique2")
def unique(x: Array, is_sorted: bool, with_inverse: bool, with_counts: bool) -> Distinct:
    ordered, positions = (each.view(x.numel) for each in sort_rows(contiguous(x).view(1, x.numel)))
    values, numbers, counts = _run_length_encode(ordered, with_counts)
    inverse = empty(x.shape if with_inverse else [0], torch.int64)
    if with_inverse:
        for_each(_store_inverse, [x.numel], numbers, positions, Pointer(inverse))
    return values, inverse, counts
