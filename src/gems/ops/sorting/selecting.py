"""The first few of each row in sorted order, without sorting the rest.

A row is divided into interleaved groups. Its best `k` elements all lie in the `k` groups whose own best
element is best. So one pass over the row leaves two much shorter selections: of groups, and among their
members. Groups of about sqrt(size / k) elements make the two equally long.
"""

import torch
import triton
import triton.language as tl

from ...meta.array import Array, coordinate, iota
from ...plan.builder import empty
from ...plan.launch import tiles
from ...templates.copying import bits
from ...templates.elementwise import elementwise
from ...templates.operands import Pointer
from ..reductions.extremes import locate_best
from .keys import KEY_TYPES, key_of, row_starts
from .rows import Allocate, Ordered, empty_ordered, sort_rows, sort_scratch


@triton.jit
def _best_of_group(first, x_ptr, groups, members, flip, active):
    best = key_of(tl.load(x_ptr + first, active), flip)
    for member in range(1, members):
        best = tl.minimum(best, key_of(tl.load(x_ptr + member * groups + first, active), flip))
    return best


@triton.jit
def _position_of(candidate, chosen_start, chosen_ptr, k, groups, shift, active):
    """The candidates are the members of the chosen groups, and then the row's tail, which is in no group."""
    slot, member = candidate >> shift, candidate & ((1 << shift) - 1)
    group = tl.load(chosen_ptr + (chosen_start + tl.minimum(slot, k - 1)), active).to(candidate.dtype)
    return tl.where(slot < k, group + member * groups, (groups << shift) + member)


@triton.jit
def _value_of(candidate, row_start, x_ptr, chosen_start, chosen_ptr, k, groups, shift, active):
    position = _position_of(candidate, chosen_start, chosen_ptr, k, groups, shift, active)
    return tl.load(x_ptr + (row_start + position), active)


def _group_shift(rows: int, size: int, k: int) -> int:
    """The base 2 logarithm of a group's size, or 0 where it is better to sort."""
    largest_group = tiles("select", size=size, elements=rows * size)["largest_group"]
    shift = min((size // k).bit_length() // 2, largest_group.bit_length() - 1)
    return shift if shift >= 2 else 0


def select_scratch(dtype: torch.dtype, rows: int, size: int, k: int, descending: bool) -> int:
    """About how many bytes `select_rows` allocates for each row, beside its results."""
    if not k or (k == 1 and descending):
        return 0
    if not (shift := _group_shift(rows, size, k)):
        return sort_scratch(dtype, size, k)
    key_type, groups, candidates = (
        KEY_TYPES[dtype.itemsize],
        size >> shift,
        (k << shift) + size % (1 << shift),
    )
    of_groups = (groups + k) * key_type.itemsize + k * 8 + select_scratch(key_type, rows, groups, k, False)
    return of_groups + candidates * dtype.itemsize + select_scratch(dtype, rows, candidates, k, descending)


def select_rows(x: Array, k: int, descending: bool, allocate: Allocate = empty) -> Ordered:
    """As `sort_rows`, but which of several equal values are taken is left open."""
    rows, size = x.shape
    if not rows or not k:
        return sort_rows(x, descending, k, allocate)
    if k == 1 and descending:
        results = empty_ordered(x, 1, allocate)
        locate_best(True, list(results), x, 1)
        return results
    if not (shift := _group_shift(rows, size, k)):
        return sort_rows(x, descending, k, allocate)

    members, groups = 1 << shift, size >> shift
    best = allocate([rows, groups], KEY_TYPES[x.dtype.itemsize])
    elementwise(
        _best_of_group, best, iota(best.shape, [size, 1]), Pointer(x), groups, members, -int(descending)
    )
    _, chosen = select_rows(best, k, False, allocate)

    grouping = row_starts(chosen), Pointer(chosen), k, groups, shift
    candidates = allocate([rows, k * members + size % members], x.dtype)
    numbers = coordinate(candidates.shape, 1)
    elementwise(_value_of, bits(candidates), numbers, row_starts(x), Pointer(bits(x)), *grouping)
    results = select_rows(candidates, k, descending, allocate)
    elementwise(_position_of, results.positions, results.positions, *grouping)
    return results
