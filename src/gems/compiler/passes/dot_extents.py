"""Lets `dot` skip the part of an edge tile that masks cut off.

Rows and columns need no computing if all that comes of them is masked off when it is stored. The end
of the inner dimension needs none if both operands were loaded with zeros there. What the `dot` skips of
its operands need not be packed either.
"""

from collections import Counter

from ..analysis.demand import demanded_extents
from ..analysis.extents import Extent, Extents, nonzero_extents
from ..ir import I64, Op, Region, Value, make
from .dot_operands import turns_rows_into_columns

_Bound = tuple[Extent | None, int]  # The extent and the size of a dimension.
_Bounds = dict[Op, list[_Bound]]


def bound_dots(body: Region) -> None:
    if not (dots := [op for op in body.walk() if op.name == "dot"]):
        return
    demanded, uses = demanded_extents(body), Counter(value for op in body.walk() for value in op.operands)
    bounds: _Bounds = {}
    for dot in dots:
        extents = _extents_of(dot, demanded.get(dot.result, {}))
        bounds[dot] = list(zip(extents, (*dot.result.shape[-2:], dot.operands[0].shape[-1]), strict=True))
        bounds |= _packing_bounds(dot, bounds[dot], uses)
    _visit(body, bounds, set())


def _packing_bounds(dot: Op, of_dot: list[_Bound], uses: Counter[Value]) -> _Bounds:
    """For the ops that lay out operands for this `dot` alone."""
    (_, row_count), columns, depth = of_dot
    left, right = (value.op if uses[value] == 1 else None for value in dot.operands[:2])
    bounds = {}
    if left and left.name == "transpose" and turns_rows_into_columns(left):
        bounds[left] = [depth, (None, row_count)]
    if right and right.name == "transpose" and turns_rows_into_columns(right):
        bounds[right] = [columns, depth]
    if right and right.name == "interleave":
        bounds[right] = [depth]
    return bounds


def _visit(region: Region, bounds: _Bounds, outer: set[Value]) -> None:
    visible = outer.union(region.arguments)
    ops: list[Op] = []
    for op in region.ops:
        for inner in op.regions:
            _visit(inner, bounds, visible)
        known = [
            (extent if extent and extent.scalars <= visible else None, size)
            for extent, size in bounds.get(op, [])
        ]
        if any(extent for extent, _ in known):
            op.operands += [_count(extent, size, op, ops) for extent, size in known]
        ops.append(op)
        visible.update(op.results)
    region.ops = ops


def _extents_of(dot: Op, demanded: Extents) -> list[Extent | None]:
    """Of its rows, its columns and its depth."""
    last = len(dot.result.shape) - 1
    left, right = nonzero_extents(dot.operands[0]).get(last), nonzero_extents(dot.operands[1]).get(last - 1)
    # Among floats, zeros on one side are not enough: the other may hold an infinity or a NaN.
    depth = right if left == right or dot.result.element.is_integer else None
    return [demanded.get(last - 1), demanded.get(last), depth]


def _count(extent: Extent | None, size: int, at: Op, ops: list[Op]) -> Value:
    """Appends the ops that compute how many of `size` indices lie within the extent."""

    def constant(value: int) -> Value:
        ops.append(make("constant", [], I64, (), at, value=value))
        return ops[-1].result

    if extent is None:
        return constant(size)
    ops.append(make("extent", [extent.start or constant(0), extent.limit], I64, (), at, size=size))
    return ops[-1].result
