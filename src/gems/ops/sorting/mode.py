"""The most frequent value: the longest run in a sorted row.

Of equally frequent values it is the least, and its position is the last one that has it. Each NaN is a
value of its own.
"""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language.combiners import larger
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.shapes import wrap_dim
from ...templates.copying import bits, fill
from ...templates.elementwise import elementwise
from ...templates.operands import Pointer
from ...templates.reduction import Reduction, reduce, reduced_shape
from ...templates.scan import scan
from .chunks import order_along
from .keys import row_starts
from .rows import Allocate, Ordered, empty_ordered, sort_rows, sort_scratch


@triton.jit
def _start_of_run(rank, x, previous):
    return tl.where(x != previous, rank, 0)


@triton.jit
def _merit(start, rank):
    """The length of a run so far in the upper half, and in the lower one what prefers an earlier rank."""
    rank = rank.to(tl.int64)
    return ((rank - start) << 32) | (0x7FFFFFFF - rank)


@triton.jit
def _best(merit, row_start, values_ptr, positions_ptr, active):
    at = row_start + (0x7FFFFFFF - merit.to(tl.int32))
    return tl.load(values_ptr + at, active), tl.load(positions_ptr + at, active)


def _modes(rows: Array, allocate: Allocate) -> Ordered:
    results, (count, size) = empty_ordered(rows, 1, allocate), rows.shape
    values, positions = sort_rows(rows, allocate=allocate)
    starts, merits = allocate(rows.shape, torch.int32), allocate([count, 1], torch.int64)
    fill(starts.narrow(1, 0, 1), 0)
    neighbours = values.narrow(1, 1, size - 1), values.narrow(1, 0, size - 1)
    elementwise(_start_of_run, starts.narrow(1, 1, size - 1), iota([size - 1], start=1), *neighbours)
    scan(Reduction(larger, [0], [torch.int32]), [starts], [starts], 1)
    reduce(Reduction(larger, [0], [torch.int64], _merit), merits, [starts, iota([size])], [1])
    outputs = bits(results.values), results.positions
    elementwise(_best, outputs, merits, row_starts(rows), Pointer(bits(values)), Pointer(positions))
    return results


@op("mode")
def mode(x: Array, dim: int, keepdim: bool) -> tuple[Array, ...]:
    dim = wrap_dim(dim, x.ndim)
    require(size := x.shape[dim] if x.ndim else 1)
    scratch = sort_scratch(x.dtype, size, size) + size * (x.dtype.itemsize + 12)
    shape = reduced_shape(x.shape, [dim], keepdim)
    return tuple(each.view(*shape) for each in order_along(_modes, x, dim, 1, scratch))
