"""How far apart neighbouring elements of an integer or pointer block are expected to be.

This guides layout and cost. It may be wrong (`i % n` counts as rising by one), so code never
relies on it: codegen/linear.py checks at run time.
"""

from enum import Enum
from typing import Literal

from ..ir import Op, Value, producer
from ..opset import ELEMENTWISE, VIEWS


class Unknown(Enum):
    STEP = "even, but known only at run time"


Step = int | Literal[Unknown.STEP] | None
DIVISIONS = ("divsi", "divui", "remsi", "remui")
RESIZES = ("extsi", "extui", "trunci")
# The fp32 lanes of the widest vector. With a smaller divisor, `i % n` wraps round within a vector.
_SHORTEST_PERIOD = 16


def operand_axis(view: Op, axis: int) -> int | None:
    """The operand's axis behind an axis of a view, or None where the view repeats the operand."""
    if view.name in ("permute", "transpose"):
        return int(view.attributes["order"][axis])
    if view.name == "broadcast":
        return axis if view.operands[0].shape[axis] > 1 else None
    added = view.attributes["axis"]
    return None if axis == added else axis - (axis > added)


def constant_of(value: Value) -> int | None:
    while view := producer(value, "splat", *VIEWS):
        value = view.operands[0]
    constant = producer(value, "constant")
    return constant.attributes["value"] if constant and value.element.is_integer else None


def has_long_period(division: Op) -> bool:
    """Whether a vector is likely to fit between two jumps of this quotient or remainder."""
    divisor = constant_of(division.operands[1])
    return divisor is None or divisor >= _SHORTEST_PERIOD


class Steps:
    def __init__(self) -> None:
        self.known: dict[tuple[Value, int], Step] = {}

    def along(self, value: Value, axis: int) -> Step:
        """In elements; None when the block is uneven."""
        if not value.shape or value.shape[axis] == 1:
            return 0
        if (value, axis) not in self.known:
            self.known[value, axis] = self._derive(value.op, axis) if value.op else None
        return self.known[value, axis]

    def _derive(self, op: Op, axis: int) -> Step:
        if op.name in ("constant", "splat", "poison"):
            return 0
        if op.name == "make_range":
            return 1
        if op.name in VIEWS:
            source = operand_axis(op, axis)
            return 0 if source is None else self.along(op.operands[0], source)
        if op.name not in ELEMENTWISE and op.name != "load":
            return None
        steps = [self.along(operand, axis) for operand in op.operands]
        if all(step == 0 for step in steps):
            return 0
        if None in steps or op.result.element.bits < 32:
            return None
        if op.name in RESIZES or (op.name == "bitcast" and keeps_pointee_size(op)):
            return steps[0]
        if op.name in DIVISIONS and steps == [1, 0] and has_long_period(op):
            return int(op.name.startswith("rem"))
        return _combine(op, *steps) if len(steps) == 2 else None


def keeps_pointee_size(cast: Op) -> bool:
    before, after = cast.operands[0].element.pointee, cast.result.element.pointee
    return before is not None and after is not None and before.size == after.size


def _combine(op: Op, left: Step, right: Step) -> Step:
    if op.name in ("addi", "addptr", "subi"):
        if isinstance(left, int) and isinstance(right, int):
            return left - right if op.name == "subi" else left + right
        return Unknown.STEP
    if op.name == "muli" and 0 in (left, right):
        step, factor = (left, op.operands[1]) if right == 0 else (right, op.operands[0])
        constant = constant_of(factor)
        return step * constant if isinstance(step, int) and constant is not None else Unknown.STEP
    return None
