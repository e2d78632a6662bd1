"""Evaluates lazy blocks at one index, as a scalar or a vector, computing each value once."""

from __future__ import annotations

from ..ir import Op, Value
from ..opset import BUFFER_VIEWS, VIEWS, mask_of, operand_named
from .buffers import Buffer
from .context import Context
from .floats import register_type
from .indexing import LANES, Index, operand_index
from .registers import Reg


class Evaluator:
    """Evaluates single elements; vectors.py has the subclasses for vectors.

    It emits its code at the place where it was created, which hoists that out of any loop that is opened
    later.
    """

    lanes = 0

    def __init__(self, context: Context) -> None:
        self.context, self.code, self.memory = context, context.code, context.memory
        self.section = self.code.reserve()
        self.position = self.code.integer(0)
        self.known: dict[tuple[Value, Index], Reg] = {}

    def normalised(self, value: Value, index: Index) -> Index:
        """With 0 on the axes along which the block is the same, so that such elements are computed once."""
        return tuple(c if self.context.varies(value, axis) else 0 for axis, c in enumerate(index))

    def at(self, value: Value, index: Index) -> Reg:
        if not value.shape:
            return self.context.scalars[value]
        index = self.normalised(value, index)
        if (value, index) not in self.known:
            self.known[value, index] = self.evaluate(value, index)
        return self.known[value, index]

    def evaluate(self, value: Value, index: Index) -> Reg:
        with self.code.within(self.section):
            if value.op is None or self.context.storage.is_stored(value):
                return self.read(self.context.buffer(value), index)
            return self.compute(value.op, index)[value.op.results.index(value)]

    def coordinates(self, index: Index) -> list[Reg]:
        return [self.position if c is LANES else self.position.like(c) for c in index]

    def read(self, buffer: Buffer, index: Index) -> Reg:
        if LANES not in index:
            return buffer.read(self.coordinates(index))
        return buffer.read(self.coordinates(index), self.lanes, index.index(LANES))

    def compute(self, op: Op, index: Index) -> list[Reg]:
        if op.name in ("constant", "poison"):
            return [self.context.elementwise.constant(op)]
        if op.name == "splat":
            return [self.at(op.operands[0], ())]
        if op.name == "make_range":
            return [self._counted(index, 0, "i32") + op.attributes["start"]]
        if op.name in VIEWS:
            return [self.at(op.operands[0], operand_index(op, index))]
        if op.name == "load":
            return [self.load(op, index)]
        if op.name in BUFFER_VIEWS:
            return self._view_buffer(op, self.context.buffer(op.operands[0]), index)
        return self.context.elementwise.apply(op, [self.at(operand, index) for operand in op.operands])

    def mask(self, access: Op, index: Index) -> Reg:
        mask = mask_of(access)
        return self.at(mask, index) if mask else self.code.constant("i1", 1)

    def other(self, load: Op, index: Index) -> Reg:
        if other := operand_named(load, "other"):
            return self.at(other, index)
        return self.code.zero(register_type(load.result.element))

    def load(self, op: Op, index: Index) -> Reg:
        pointer, mask, other = self.at(op.operands[0], index), self.mask(op, index), self.other(op, index)
        if op.attributes.get("isVolatile") and not pointer.lanes and not mask.lanes:
            return mask.select(
                mask.select(pointer, self.memory.dummy).load(other.element, 0, "volatile"), other
            )
        return self.memory.gather(pointer, mask, other)

    def store(self, op: Op, index: Index) -> None:
        self.memory.scatter(
            self.at(op.operands[0], index), self.mask(op, index), self.at(op.operands[1], index)
        )

    def _counted(self, index: Index, axis: int, element: str) -> Reg:
        """The coordinate along `axis` of each lane."""
        first = self.coordinates(index)[axis].resize(element)
        return first + self.code.vector(element, range(self.lanes)) if index[axis] is LANES else first

    def _view_buffer(self, op: Op, source: Buffer, index: Index) -> list[Reg]:
        shape = op.result.shape
        if op.name == "reshape":
            return [self.read(source.viewed(shape), index)]
        if op.name == "split":
            return [self.read(source, (*index, half)) for half in (0, 1)]
        axis = op.attributes["axis"]
        coordinates = [self._counted(index, k, "i64") for k in range(len(shape))]
        # Sizes are powers of two, so this keeps a wrong index inside the buffer.
        coordinates[axis] = self.at(op.operands[1], index).resize("i64") & (source.shape[axis] - 1)
        return [source.gather(coordinates)]
