"""Lets `dot` skip the part of an edge tile that masks cut off.

Rows and columns need no computing if all that comes of them is masked off when it is stored. The end
of the inner dimension needs none if both operands were loaded with zeros there.
"""

from typing import NamedTuple

from ..analysis.steps import operand_axis
from ..ir import Op, Region, Value, producer
from ..kinds import ELEMENTWISE, VIEWS, mask_of

_SIGNED_LESS_THAN = 2
_RESHAPING = VIEWS | {"transpose"}
_KEEPING_ZERO = ("copy", "extf", "truncf", "extsi")


class Extent(NamedTuple):
    """The indices `k` for which `start + k < limit`. Both are scalars."""

    start: Value | None
    limit: Value


Extents = dict[int, Extent]  # By axis.


def bound_dots(body: Region) -> None:
    if any(op.name == "dot" for op in body.walk()):
        _annotate(body, _needed_extents(body), set())


def _annotate(region: Region, needed: dict[Value, Extents], outer: set[Value | None]) -> None:
    defined = {None, *outer, *region.arguments}
    for op in region.ops:
        for inner in op.regions:
            _annotate(inner, needed, defined)
        if op.name == "dot":
            last, result = len(op.result.shape) - 1, needed.get(op.result, {})
            left, right = (
                _nonzero_extents(op.operands[0]).get(last),
                _nonzero_extents(op.operands[1]).get(last - 1),
            )
            extents = {
                "rows": result.get(last - 1),
                "columns": result.get(last),
                "depth": left == right and left,
            }
            op.attributes = op.attributes | {
                name: extent for name, extent in extents.items() if extent and defined.issuperset(extent)
            }
        defined.update(op.results)


def _needed_extents(body: Region) -> dict[Value, Extents]:
    """What all uses of a block agree on. Loops carry needs backwards, so this repeats until it settles."""
    needed: dict[Value, Extents] = {}
    loop_ends = {op.regions[0].ops[-1] for op in body.walk() if op.name == "for"}
    ops, before = [op for op in body.walk() if op not in loop_ends][::-1], None
    while needed != before:
        before = dict(needed)
        for op in ops:
            for value, extents in _needs(op, needed):
                so_far = needed.get(value, extents)
                needed[value] = {
                    axis: extent for axis, extent in so_far.items() if extents.get(axis) == extent
                }
    return needed


def _needs(op: Op, needed: dict[Value, Extents]) -> list[tuple[Value, Extents]]:
    """What `op` needs of its operands, and a `for` of what it yields. An empty dict means everything."""
    if op.name == "store":
        return [(value, _true_extents(mask_of(op)) if k == 1 else {}) for k, value in enumerate(op.operands)]
    if op.name == "for":
        loop = op.regions[0]
        slots = zip(op.operands[3:], loop.yielded, loop.arguments[1:], op.results, strict=True)
        return [
            (source, _invariant(needed[use], loop))
            for slot in slots
            for source in slot[:2]
            for use in slot[2:]
            if use in needed
        ]
    is_followed = op.name in ELEMENTWISE or op.name in _RESHAPING or op.name in ("copy", "dot", "reduce")
    if not is_followed or len(op.results) != 1:
        return [(value, {}) for value in op.operands]
    if (result := needed.get(op.result)) is None:
        return []
    if op.name == "dot":
        last = len(op.result.shape) - 1
        only = [{axis: result[axis]} if axis in result else {} for axis in (last - 1, last)]
        return list(zip(op.operands, [*only, result], strict=True))
    if op.name == "reduce":
        result = {axis + (axis >= op.attributes["axis"]): extent for axis, extent in result.items()}
    elif op.name in _RESHAPING:
        result = {source: result[axis] for axis in result if (source := _source_axis(op, axis)) is not None}
    return [(value, result) for value in op.operands]


def _invariant(extents: Extents, loop: Region) -> Extents:
    """An extent that changes with each iteration says nothing of what the next one needs."""
    changing = {*loop.arguments, *(result for op in loop.ops for result in op.results)}
    return {axis: extent for axis, extent in extents.items() if changing.isdisjoint(extent)}


def _source_axis(op: Op, axis: int) -> int | None:
    return op.attributes["order"][axis] if op.name == "transpose" else operand_axis(op, axis)


def _seen_through(view: Op, extents: Extents) -> Extents:
    sources = {axis: _source_axis(view, axis) for axis in range(len(view.result.shape))}
    return {
        axis: extents[source] for axis, source in sources.items() if source is not None and source in extents
    }


def _nonzero_extents(value: Value) -> Extents:
    if op := producer(value, *_KEEPING_ZERO):
        return _nonzero_extents(op.operands[0])
    if op := producer(value, *_RESHAPING):
        return _seen_through(op, _nonzero_extents(op.operands[0]))
    load = producer(value, "load")
    return _true_extents(mask_of(load)) if load and all(map(_is_zero, load.operands[2:])) else {}


def _is_zero(value: Value) -> bool:
    if op := producer(value, *VIEWS):
        return _is_zero(op.operands[0])
    return bool((op := producer(value, "constant")) and op.attributes["value"] == 0)


def _true_extents(mask: Value | None) -> Extents:
    if mask is None or mask.op is None or not mask.shape:
        return {}
    op = mask.op
    if op.name in VIEWS:
        return _seen_through(op, _true_extents(op.operands[0]))
    if op.name == "andi":
        return _true_extents(op.operands[1]) | _true_extents(op.operands[0])
    if op.name == "cmpi" and op.attributes["predicate"] == _SIGNED_LESS_THAN:
        limit = producer(op.operands[1], "splat")
        if limit and (counting := _counting(op.operands[0])):
            return {counting[0]: Extent(counting[1], limit.operands[0])}
    return {}


def _counting(value: Value) -> tuple[int, Value | None] | None:
    """The axis and the start, for a block that is `start + arange` along one axis."""
    if op := producer(value, "make_range"):
        return (0, None) if op.attributes["start"] == 0 else None
    if op := producer(value, "extsi"):
        return _counting(op.operands[0])
    if (op := producer(value, *VIEWS)) and (inner := _counting(op.operands[0])):
        axes = [axis for axis in range(len(value.shape)) if operand_axis(op, axis) == inner[0]]
        return (axes[0], inner[1]) if axes else None
    if op := producer(value, "addi"):
        for uniform, moving in (op.operands, op.operands[::-1]):
            if (splat := producer(uniform, "splat")) and (inner := _counting(moving)) and inner[1] is None:
                return inner[0], splat.operands[0]
    return None
