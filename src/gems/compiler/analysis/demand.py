"""Which part of each block anything depends on: a backward dataflow analysis.

Every use demands the whole of its operand, unless a rule below shows that less will do.
"""

from collections.abc import Iterator

from ..ir import Op, Region, Value, producer
from ..opset import ELEMENTWISE, mask_of
from .extents import REINDEXING, Extents, true_extents
from .steps import constant_of, operand_axis

# What an op demands of its operands, by position. None: nothing so far, since no use of its result has been
# seen.
_Demands = dict[int, Extents | None]
_WITH_RULES = ELEMENTWISE | REINDEXING | {"copy", "interleave", "dot", "reduce"}


def demanded_extents(body: Region) -> dict[Value, Extents]:
    """What all uses of a block agree on. Loops carry demands backwards, so this repeats until it settles."""
    demanded: dict[Value, Extents] = {}
    loop_of = {op.regions[0].ops[-1]: op for op in body.walk() if op.name == "for"}
    ops, before = list(body.walk())[::-1], None
    while demanded != before:
        before = dict(demanded)
        for op in ops:
            partial = (
                dict(enumerate(_carried(loop_of[op], demanded))) if op in loop_of else _partial(op, demanded)
            )
            for position, operand in enumerate(op.operands):
                if (extents := partial.get(position, {}) if operand.shape else {}) is not None:
                    demanded[operand] = _union(demanded.get(operand, extents), extents)
    return demanded


def _union(first: Extents, second: Extents) -> Extents:
    """What covers both demands. An axis on which they disagree is demanded in full."""
    return {axis: extent for axis, extent in first.items() if second.get(axis) == extent}


def _partial(op: Op, demanded: dict[Value, Extents]) -> _Demands:
    """The operands of which `op` may need less than all."""
    if op.name == "store":
        return {1: true_extents(mask_of(op))}
    if op.name == "ori" and (mask := _negated(op.operands[1])):  # As in an assertion with a mask.
        return {0: true_extents(mask)}
    if op.name == "for":
        return dict(enumerate(_carried(op, demanded), start=3))
    if op.name not in _WITH_RULES or len(op.results) != 1:
        return {}
    if (result := demanded.get(op.result)) is None:
        return dict.fromkeys(range(len(op.operands)))
    if op.name == "dot":
        last = len(op.result.shape) - 1
        rows, columns = ({axis: result[axis]} if axis in result else {} for axis in (last - 1, last))
        return {0: rows, 1: columns, 2: result}
    if op.name == "reduce":
        result = {axis + (axis >= op.attributes["axis"]): extent for axis, extent in result.items()}
    elif op.name in REINDEXING:
        result = {source: result[axis] for axis in result if (source := operand_axis(op, axis)) is not None}
    return dict.fromkeys(range(len(op.operands)), result)


def _negated(value: Value) -> Value | None:
    """`mask`, if the value is `~mask`."""
    op = producer(value, "xori")
    return op.operands[0] if op and value.element.bits == 1 and constant_of(op.operands[1]) else None


def _carried(loop: Op, demanded: dict[Value, Extents]) -> Iterator[Extents | None]:
    """For each value that the loop carries, what the next iteration and the code after the loop demand."""
    (body,) = loop.regions
    changing = body.defined()
    for argument, result in zip(body.arguments[1:], loop.results, strict=True):
        if uses := [demanded[value] for value in (argument, result) if value in demanded]:
            # An extent that changes with each iteration says nothing of what the next one needs.
            both = _union(uses[0], uses[-1])
            yield {axis: extent for axis, extent in both.items() if changing.isdisjoint(extent.scalars)}
        else:
            yield None
