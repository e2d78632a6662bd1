"""`reduce`, as a part of a loop nest."""

from ..analysis.combiners import absorbs_repeats, identity_of
from ..ir import Op
from .builder import Slot
from .context import Context
from .floats import register_type
from .indexing import LANES, Index
from .registers import Reg, matched
from .vectors import VectorEvaluator


def combine(context: Context, op: Op, left: list[Reg], right: list[Reg]) -> list[Reg]:
    arguments = matched(*left, *right)
    results = context.elementwise.region(op.regions[0], arguments, context.scalars)
    return [result.splat(arguments[0].lanes) for result in results]


def combine_unless_first(
    context: Context, op: Op, is_first: Reg, left: list[Reg], right: list[Reg]
) -> list[Reg]:
    return [
        is_first.select(new, both) for new, both in zip(right, combine(context, op, left, right), strict=True)
    ]


class _Reduction:
    def __init__(self, context: Context, op: Op, index: Index) -> None:
        self.context, self.op, self.index = context, op, index
        self.axis: int = op.attributes["axis"]
        self.result_index = index[: self.axis] + index[self.axis + 1 :]
        self.before_row = context.code.reserve()
        self.totals: dict[int, list[Slot]] = {}

    def operands(self, vector: VectorEvaluator) -> list[Reg]:
        return [vector.at(operand, self.index).splat(vector.lanes) for operand in self.op.operands]


class AlongRow(_Reduction):
    """Each lane keeps a total in a register; the lanes are combined when the row ends."""

    def accumulate(self, vector: VectorEvaluator) -> None:
        with self.context.code.within(vector.section):
            totals, new = self._totals(vector.lanes), self.operands(vector)
            is_first = vector.position.equals(0) & int(identity_of(self.op) is None)
            combined = combine_unless_first(self.context, self.op, is_first, [t.get() for t in totals], new)
            for total, value in zip(totals, combined, strict=True):
                total.set(value)

    def is_idempotent(self, vector: VectorEvaluator) -> bool:
        """Whether taking in this vector again would leave the totals as they are."""
        return absorbs_repeats(self.op, self.operands(vector)[0].constant)

    def finish(self) -> None:
        widest = max(self.totals)
        values = [total.get() for total in self.totals[widest]]
        while (lanes := values[0].lanes // 2) > 0:
            low, high = zip(*(value.pieces(lanes) for value in values), strict=True)
            values = combine(self.context, self.op, list(low), list(high))
            if lanes in self.totals:
                values = combine(self.context, self.op, values, [t.get() for t in self.totals[lanes]])
        for result, value in zip(self.op.results, values, strict=True):
            if result.shape:
                coordinates = [c for c in self.result_index if isinstance(c, Reg)]
                self.context.buffer(result).write(coordinates, value.extract(0))
            else:
                self.context.scalars[result] = value.extract(0)

    def _totals(self, lanes: int) -> list[Slot]:
        if lanes not in self.totals:
            code, identity = self.context.code, identity_of(self.op)
            types = [register_type(operand.element) for operand in self.op.operands]
            with code.within(self.before_row):
                initial = [code.zero(t) if identity is None else code.constant(t, identity) for t in types]
                self.totals[lanes] = [Slot.holding(value.splat(lanes)) for value in initial]
        return self.totals[lanes]


class AcrossRows(_Reduction):
    """Each row is combined into the result's buffer."""

    def accumulate(self, vector: VectorEvaluator) -> None:
        with self.context.code.within(vector.section):
            buffers = [self.context.buffer(result) for result in self.op.results]
            is_first = vector.coordinates(self.index)[self.axis].equals(0)
            so_far = [vector.read(buffer, self.result_index) for buffer in buffers]
            combined = combine_unless_first(self.context, self.op, is_first, so_far, self.operands(vector))
            for buffer, value in zip(buffers, combined, strict=True):
                buffer.write(vector.coordinates(self.result_index), value, self.result_index.index(LANES))

    def is_idempotent(self, vector: VectorEvaluator) -> bool:
        return False

    def finish(self) -> None:
        """The buffer already holds the result."""
