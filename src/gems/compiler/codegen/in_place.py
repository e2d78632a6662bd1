"""Reads a loaded block where it lies in memory, without copying it into a buffer first.

That needs rows which are contiguous, evenly spaced and not masked off. It is checked at run time, row by row.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..ir import Value
from ..optimisations import Optimisation
from .buffers import Buffer
from .builder import Slot
from .context import Context
from .evaluate import Evaluator
from .indexing import LANES, Index
from .linear import RowAnalysis
from .nests import write_row
from .registers import Reg, Section
from .vectors import UnmaskedEvaluator


class Rows(NamedTuple):
    """Contiguous rows in memory. The stride is in bytes."""

    first: Reg
    stride: Reg

    @classmethod
    def starting_with(cls, first: Reg, second: Reg) -> "Rows":
        """From the addresses of the first two."""
        return cls(first, second.cast("ptrtoint", "i64") - first.cast("ptrtoint", "i64"))

    def address(self, row: Reg | int, byte: Reg | int) -> Reg:
        return self.first.advanced(self.stride * row + byte)


def rows_of_buffer(buffer: Buffer, batch: list[Reg]) -> Rows:
    zero = buffer.base.code.integer(0)
    return Rows(buffer.address([*batch, zero, zero]), zero + buffer.strides[-2] * buffer.element.size)


def read_rows(
    context: Context, block: Value, row_at: Callable[[Reg], Index], count: Reg | int, length: Reg | int,
    spare: Buffer, *, may_stay: bool = True,
) -> Rows:  # fmt: skip
    """The first `length` elements of `count` rows of a block: in place if possible, or else in `spare`.

    `row_at` gives each row's index in the block.
    """
    code, copied = context.code, rows_of_buffer(spare, [])

    def copy() -> None:
        with code.counting(0, count) as row:
            write_row(context, block, row_at(row), spare, (row, LANES))

    found = _find_in_memory(context, block, row_at, count, length) if may_stay else None
    if found is None:
        copy()
        return copied
    rows, stays = found
    with code.only_if(~stays):
        copy()
    return Rows(stays.select(rows.first, copied.first), stays.select(rows.stride, copied.stride))


def _find_in_memory(
    context: Context, block: Value, row_at: Callable[[Reg], Index], count: Reg | int, length: Reg | int
) -> tuple[Rows, Reg] | None:
    """Where the first two rows lie, and whether all are like them. None if that cannot be told."""
    code, load = context.code, block.op
    if Optimisation.IN_PLACE_OPERANDS not in context.enabled or load not in context.storage.lazy:
        return None
    if load is None or load.name != "load":
        return None
    checks: Section = []
    with code.within(checks):
        starts = (tuple(0 if c is LANES else c for c in row_at(code.integer(k))) for k in (0, 1))
        rows = Rows.starting_with(*(Evaluator(context).at(load.operands[0], start) for start in starts))
        is_regular = Slot.holding(code.constant("i1", 1))
        with code.counting(0, count) as row:
            start, index = code.integer(0), row_at(row)
            vector = UnmaskedEvaluator(RowAnalysis(Evaluator(context), start), start, context.target.lanes)
            pointers = vector.even_pointers(load, index)
            if not pointers or pointers.step.constant != block.element.size:
                return None
            if vector.mask(load, index).constant != 1:  # Some of its terms could not be measured.
                return None
            holds = is_regular.get() & pointers.base.equals(rows.address(row, 0))
            for extent in (*vector.extents, *pointers.extents):
                holds &= extent >= length
            is_regular.set(holds)
    code.current.append(checks)
    return rows, is_regular.get()
