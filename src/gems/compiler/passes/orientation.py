"""Makes every access run along the axis on which it is contiguous.

Vector lanes run along a block's last axis. A load or store that is contiguous along another one is
turned round, with a `transpose` beside it that moves whole vectors. A `trans` becomes such a
`transpose` where it moves data off the last axis, and the free view `permute` elsewhere.
"""

from collections.abc import Sequence

from ..analysis.steps import Steps
from ..ir import Op, Region, Value, lane_axis, make, producer

# codegen/layout.py transposes in squares of at least four by four.
_SHORTEST_AXIS = 4


def orient_accesses(body: Region) -> None:
    _Orienter(turns_accesses=True).region(body)


def lower_transpositions(body: Region) -> None:
    """Replaces each `trans`, where `orient_accesses` has not run and done so."""
    if any(op.name == "trans" for op in body.walk()):
        _Orienter(turns_accesses=False).region(body)


class _Orienter:
    def __init__(self, turns_accesses: bool) -> None:
        self.turnable = ("load", "store") if turns_accesses else ()
        self.steps = Steps()
        self.replacements: dict[Value, Value] = {}

    def region(self, region: Region) -> None:
        ops: list[Op] = []
        for op in region.ops:
            op.operands = [self.replacements.get(operand, operand) for operand in op.operands]
            for inner in op.regions:
                self.region(inner)
            if op.name == "trans":
                order = op.attributes["order"]
                self.replacements[op.result] = self.transposed(op.operands[0], order, op, ops)
            elif op.name in self.turnable and (order := self.contiguous_order(op.operands[0])):
                self.turn(op, order, ops)
            else:
                ops.append(op)
        region.ops = ops

    def contiguous_order(self, pointers: Value) -> tuple[int, ...] | None:
        """The swap of two axes that makes these pointers contiguous, if they are not."""
        shape, last = pointers.shape, lane_axis(pointers.shape)
        if len(shape) < 2 or self.steps.along(pointers, last) in (0, 1):
            return None
        for axis in range(last):
            if self.steps.along(pointers, axis) == 1 and min(shape[axis], shape[last]) >= _SHORTEST_AXIS:
                return tuple({axis: last, last: axis}.get(k, k) for k in range(len(shape)))
        return None

    def turn(self, access: Op, order: tuple[int, ...], ops: list[Op]) -> None:
        operands = [
            self.transposed(operand, order, access, ops)
            if access.name == "store" and position == 1
            else _reorder("permute", operand, order, access, ops)
            for position, operand in enumerate(access.operands)
        ]
        turned = Op(access.name, operands, access.attributes, location=access.location)
        ops.append(turned)
        if access.results:
            loaded = turned.add_result(access.result.element, operands[0].shape)
            self.replacements[access.result] = self.transposed(loaded, order, access, ops)

    def transposed(self, value: Value, order: Sequence[int], at: Op, ops: list[Op]) -> Value:
        if earlier := producer(value, "transpose", "permute"):
            value, order = earlier.operands[0], [earlier.attributes["order"][k] for k in order]
        if list(order) == sorted(order):
            return value
        old_axis = lane_axis(value.shape)
        new_axis = order[lane_axis(tuple(value.shape[k] for k in order))]
        moves_data = (
            old_axis != new_axis
            and min(value.shape[old_axis], value.shape[new_axis]) >= _SHORTEST_AXIS
            and self.steps.along(value, new_axis) is None
        )
        return _reorder("transpose" if moves_data else "permute", value, order, at, ops)


def _reorder(name: str, value: Value, order: Sequence[int], at: Op, ops: list[Op]) -> Value:
    shape = tuple(value.shape[k] for k in order)
    ops.append(make(name, [value], value.element, shape, at, order=tuple(order)))
    return ops[-1].result
