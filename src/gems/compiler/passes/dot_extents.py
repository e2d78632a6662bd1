"""Lets `dot` skip the part of an edge tile that masks cut off.

Rows and columns need no computing if all that comes of them is masked off when it is stored. The end
of the inner dimension needs none if both operands were loaded with zeros there.
"""

from ..analysis.demand import demanded_extents
from ..analysis.extents import Extent, Extents, nonzero_extents
from ..ir import I64, Op, Region, Value, make


def bound_dots(body: Region) -> None:
    if any(op.name == "dot" for op in body.walk()):
        _visit(body, demanded_extents(body), set())


def _visit(region: Region, demanded: dict[Value, Extents], outer: set[Value]) -> None:
    visible = outer.union(region.arguments)
    ops: list[Op] = []
    for op in region.ops:
        for inner in op.regions:
            _visit(inner, demanded, visible)
        if op.name == "dot":
            extents = [
                extent if extent and extent.scalars <= visible else None
                for extent in _extents_of(op, demanded.get(op.result, {}))
            ]
            if any(extents):
                sizes = (*op.result.shape[-2:], op.operands[0].shape[-1])
                op.operands += [_count(*each, op, ops) for each in zip(extents, sizes, strict=True)]
        ops.append(op)
        visible.update(op.results)
    region.ops = ops


def _extents_of(dot: Op, demanded: Extents) -> list[Extent | None]:
    """Of its rows, its columns and its depth."""
    last = len(dot.result.shape) - 1
    left, right = nonzero_extents(dot.operands[0]).get(last), nonzero_extents(dot.operands[1]).get(last - 1)
    # Zeros on one side are not enough: the other may hold an infinity or a NaN.
    return [demanded.get(last - 1), demanded.get(last), left if left == right else None]


def _count(extent: Extent | None, size: int, dot: Op, ops: list[Op]) -> Value:
    """Appends the ops that compute how many of `size` indices lie within the extent."""

    def constant(value: int) -> Value:
        ops.append(make("constant", [], I64, (), dot, value=value))
        return ops[-1].result

    if extent is None:
        return constant(size)
    ops.append(make("extent", [extent.start or constant(0), extent.limit], I64, (), dot, size=size))
    return ops[-1].result
