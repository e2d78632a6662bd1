"""`reduce`, as a part of a loop nest."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

from ..analysis.combiners import absorbs_repeats, identity_of
from ..ir import Op, lane_axis
from ..optimisations import Optimisation
from .builder import Slot
from .context import Context
from .floats import register_type
from .indexing import LANES, Index, each_position
from .registers import Reg, matched
from .vectors import VectorEvaluator

_VECTORS_IN_FLIGHT = 8  # Enough to hide the latency of a store, a load and an addition.
_FEWEST_ROWS_IN_A_TOTAL = 8  # Or combining the totals would cost what they save.


def combine(context: Context, op: Op, left: list[Reg], right: list[Reg]) -> list[Reg]:
    arguments = matched(*left, *right)
    results = context.elementwise.region(op.regions[0], arguments, context.scalars)
    return [result.splat(arguments[0].lanes) for result in results]


def combine_unless_first(
    context: Context, op: Op, is_first: Reg, left: list[Reg], right: list[Reg]
) -> list[Reg]:
    """For a combiner without a neutral element, whose total starts as the first value."""
    return [
        is_first.select(new, both) for new, both in zip(right, combine(context, op, left, right), strict=True)
    ]


def _operands(op: Op, vector: VectorEvaluator, index: Index) -> list[Reg]:
    return [vector.at(operand, index).splat(vector.lanes) for operand in op.operands]


class AlongRow:
    """Each lane keeps a total in a register; the lanes are combined when the row ends."""

    def __init__(self, context: Context, op: Op, index: Index) -> None:
        self.context, self.op, self.index = context, op, index
        self.before_row = context.code.reserve()
        self.totals: dict[int, list[Slot]] = {}

    def accumulate(self, vector: VectorEvaluator) -> None:
        with self.context.code.within(vector.section):
            totals, new = self._totals(vector.lanes), _operands(self.op, vector, self.index)
            is_first = vector.position.equals(0) & int(identity_of(self.op) is None)
            combined = combine_unless_first(self.context, self.op, is_first, [t.get() for t in totals], new)
            for total, value in zip(totals, combined, strict=True):
                total.set(value)

    def is_idempotent(self, vector: VectorEvaluator) -> bool:
        """Whether taking in this vector again would leave the totals as they are."""
        return absorbs_repeats(self.op, _operands(self.op, vector, self.index)[0].constant)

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
                coordinates = [c for c in self.index if isinstance(c, Reg)]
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


class _Vectors(NamedTuple):
    """The same vector of each partial total."""

    places: list[list[Reg]]
    lanes: int
    axis: int


class AcrossRows:
    """Each row is combined into a buffer.

    A short row would wait for the one before it to be stored. So short rows take turns among several
    partial totals, which are combined when the nest ends.
    """

    def __init__(self, context: Context, op: Op) -> None:
        self.context, self.op = context, op
        self.axis: int = op.attributes["axis"]
        shape = op.operands[0].shape
        vectors = max(math.prod(shape[self.axis + 1 :]) // context.target.lanes, 1)
        turns = min(_VECTORS_IN_FLIGHT // vectors, shape[self.axis] // _FEWEST_ROWS_IN_A_TOTAL)
        self.turns = max(turns, 1) if Optimisation.PARTIAL_TOTALS in context.enabled else 1
        self.shape, kept = ((*shape[: self.axis], k, *shape[self.axis + 1 :]) for k in (self.turns, 1))
        self.results = [context.buffer(result).viewed(kept) for result in op.results]
        self.totals = self.results
        if self.turns > 1:
            self.totals = [context.arena.allocate(result.element, self.shape) for result in op.results]
        # Otherwise each vector must ask whether it is in a total's first row.
        identity = identity_of(op) if shape[self.axis] >= 2 * _FEWEST_ROWS_IN_A_TOTAL else None
        self.starts_from_identity = identity is not None
        if identity is not None:
            self._fill(identity)

    def accumulate(self, vector: VectorEvaluator, index: Index) -> None:
        with self.context.code.within(vector.section):
            place, along = vector.coordinates(index), index.index(LANES)
            row = place[self.axis]
            place[self.axis] = row & (self.turns - 1) if self.turns > 1 else row.like(0)
            so_far = [total.read(place, vector.lanes, along) for total in self.totals]
            new = _operands(self.op, vector, index)
            is_first = (row < self.turns) & int(not self.starts_from_identity)
            combined = combine_unless_first(self.context, self.op, is_first, so_far, new)
            for total, value in zip(self.totals, combined, strict=True):
                total.write(place, value, along)

    def finish(self) -> None:
        if self.turns == 1:
            return
        with self._each_vector() as (places, lanes, along):
            parts = ([total.read(place, lanes, along) for total in self.totals] for place in places)
            whole = reduce(partial(combine, self.context, self.op), parts)
            for result, value in zip(self.results, whole, strict=True):
                result.write(places[0], value, along)
        for total in self.totals:
            self.context.arena.release(total)

    def _fill(self, identity: float) -> None:
        with self._each_vector() as (places, lanes, along):
            for total, place in product(self.totals, places):
                total.write(
                    place, self.context.code.constant(register_type(total.element), identity, lanes), along
                )

    @contextmanager
    def _each_vector(self) -> Iterator[_Vectors]:
        code, along = self.context.code, lane_axis(self.shape)
        lanes = min(self.shape[along], self.context.target.lanes)
        with (
            each_position(code, self.shape, skip=[self.axis, along]) as place,
            code.counting(0, self.shape[along], lanes) as place[along],
        ):
            before, after = place[: self.axis], place[self.axis + 1 :]
            yield _Vectors([[*before, code.integer(k), *after] for k in range(self.turns)], lanes, along)
