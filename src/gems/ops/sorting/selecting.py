"""The first few of each row in sorted order, without sorting the rest.

A row is dealt into groups. Its best `k` all lie in the `k` groups whose own best are best, so one
pass over the row leaves two much shorter problems of the same kind.
"""

import triton
import triton.language as tl

from ...dispatch.registry import call
from ...meta.array import Array, coordinate, iota
from ...plan.builder import empty
from ...plan.launch import tiles
from ...templates.copying import bits
from ...templates.elementwise import elementwise
from ...templates.operands import Pointer
from .keys import KEY_TYPES, key_of, row_starts
from .rows import Ordered, sort_rows


@triton.jit
def _best_of_group(first, x_ptr, groups, members, flip, active):
    best = key_of(tl.load(x_ptr + first, active), flip)
    for member in range(1, members):
        best = tl.minimum(best, key_of(tl.load(x_ptr + member * groups + first, active), flip))
    return best


@triton.jit
def _position_of(candidate, chosen_start, chosen_ptr, k, groups, shift, active):
    """The candidates are the members of the chosen groups, and then what is left over after dealing."""
    place, member = candidate >> shift, candidate & ((1 << shift) - 1)
    group = tl.load(chosen_ptr + (chosen_start + tl.minimum(place, k - 1)), active).to(candidate.dtype)
    return tl.where(place < k, group + member * groups, (groups << shift) + member)


@triton.jit
def _value_of(candidate, row_start, x_ptr, chosen_start, chosen_ptr, k, groups, shift, active):
    position = _position_of(candidate, chosen_start, chosen_ptr, k, groups, shift, active)
    return tl.load(x_ptr + (row_start + position), active)


def select_rows(x: Array, k: int, descending: bool) -> Ordered:
    """As `sort_rows`, but which of several equal values are taken is left open."""
    rows, size = x.shape
    if not rows or not k:
        return sort_rows(x, descending, k)
    if k == 1 and descending:
        return call("max.dim", x, 1, True)
    largest_group = tiles("select", size=size, elements=x.numel)["largest_group"]
    shift = min((size // k).bit_length() // 2, largest_group.bit_length() - 1)  # Both problems alike in size.
    if shift < 2:
        return sort_rows(x, descending, k)

    members, groups = 1 << shift, size >> shift
    best = empty([rows, groups], KEY_TYPES[x.dtype.itemsize])
    elementwise(
        _best_of_group, best, iota(best.shape, [size, 1]), Pointer(x), groups, members, -int(descending)
    )
    _, chosen = select_rows(best, k, False)

    dealing = row_starts(chosen), Pointer(chosen), k, groups, shift
    candidates = empty([rows, k * members + size % members], x.dtype)
    numbers = coordinate(candidates.shape, 1)
    elementwise(_value_of, bits(candidates), numbers, row_starts(x), Pointer(bits(x)), *dealing)
    values, positions = select_rows(candidates, k, descending)
    elementwise(_position_of, positions, positions, *dealing)
    return values, positions
