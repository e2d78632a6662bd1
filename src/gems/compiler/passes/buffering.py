"""Puts a `copy` in front of every op that needs a whole block in memory."""

from ..analysis.combiners import identity_of
from ..ir import Op, Region, Value, make, producer
from ..opset import BUFFER_VIEWS, LAZY, TERMINATORS
from .placement import Placer


def copy_into_buffers(body: Region) -> None:
    placer = Placer(body)
    _visit(body, placer, {})


def _visit(region: Region, placer: Placer, copies: dict[Value, Value]) -> None:
    for op in list(region.ops):
        for inner in op.regions:
            _visit(inner, placer, copies)
        for position in _buffered_operands(op):
            value = op.operands[position]
            if not value.shape or not producer(value, *LAZY):
                continue
            copy = make("copy", [value], value.element, value.shape, op)
            if op.name == "dot" and position == 2:
                # The accumulator's copy is overwritten, so each `dot` gets its own.
                if not _is_zeros(value):
                    region.ops.insert(region.ops.index(op), copy)
                    op.operands[position] = copy.result
                continue
            if value not in copies:
                copies[value] = placer.after_operand(copy)
            op.operands[position] = copies[value]


def _is_zeros(value: Value) -> bool:
    """Not -0.0."""
    constant = producer(value, "constant")
    return constant is not None and str(constant.attributes["value"]) in ("0", "0.0")


def _buffered_operands(op: Op) -> range:
    if op.name in BUFFER_VIEWS:
        return range(1)
    needs_all = op.name in TERMINATORS or op.name in ("dot", "scan")
    if needs_all or (op.name == "reduce" and identity_of(op) is None):
        return range(len(op.operands))
    return range(0)
