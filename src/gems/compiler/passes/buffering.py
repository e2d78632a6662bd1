"""Puts a `copy` in front of every op that needs a whole block in memory."""

from collections import Counter

from ..analysis.combiners import identity_of
from ..analysis.extents import is_positive_zeros
from ..ir import Op, Region, Value, make, producer
from ..opset import BUFFER_VIEWS, LAZY, TERMINATORS
from .placement import Placer


def copy_into_buffers(body: Region) -> None:
    uses = Counter(value for op in body.walk() for value in op.operands)
    _visit(body, Placer(body), uses, {})


def _visit(region: Region, placer: Placer, uses: Counter[Value], copies: dict[Value, Value]) -> None:
    for op in list(region.ops):
        for inner in op.regions:
            _visit(inner, placer, uses, copies)
        for position in _buffered_operands(op):
            value = op.operands[position]
            if not value.shape or not producer(value, *LAZY):
                continue
            is_read_once = uses[value] == 1 and placer.region_of[value] is region
            is_loaded_matrix = len(value.shape) == 2 and producer(value, "load") is not None
            if op.name == "dot" and position == 0 and is_read_once and is_loaded_matrix:
                continue  # The `dot` reads it in place, or copies the rows that it needs.
            copy = make("copy", [value], value.element, value.shape, op)
            if op.name == "dot" and position == 2:
                # The accumulator's copy is overwritten, so each `dot` gets its own.
                if not is_positive_zeros(value):
                    region.ops.insert(region.ops.index(op), copy)
                    op.operands[position] = copy.result
                continue
            if value not in copies:
                copies[value] = placer.after_operand(copy)
            op.operands[position] = copies[value]


def _buffered_operands(op: Op) -> range:
    if op.name in BUFFER_VIEWS:
        return range(1)
    needs_all = op.name in TERMINATORS or op.name in ("dot", "scan")
    if needs_all or (op.name == "reduce" and identity_of(op) is None):
        return range(len(op.operands))
    return range(0)
