"""While a `dot` computes, it fetches the operands of the next one into L2.

Otherwise a product waits for each block while it packs it, and leaves memory idle while it multiplies.
The next block is taken to be the one that follows along the inner dimension, if the load's mask lets the
matrix go on there. A wrong guess costs only time.
"""

from typing import NamedTuple

from triton import cdiv, next_power_of_2

from ..analysis.extents import REINDEXING, Extent, true_extents
from ..analysis.steps import Steps, operand_axis
from ..ir import Op, Value, producer
from ..opset import FLOAT_CASTS, mask_of
from ..optimisations import Optimisation
from .buffers import CACHE_LINE
from .builder import Slot
from .context import Context
from .evaluate import Evaluator
from .in_place import Rows
from .prefetch import is_addressable
from .registers import Reg
from .vectors import prefetch_line

_CONVERSIONS = ("copy", "interleave", "extsi", "sitofp", *FLOAT_CASTS)
_MOST_LINES_AT_ONCE = 8  # More would take all of a core's line fill buffers.


class _Block(NamedTuple):
    rows: Rows
    row_count: Reg
    row_bytes: Reg


class Lookahead:
    """Prefetches the next blocks a few cache lines at a time, spread over the `dot`'s inner loop."""

    def __init__(self, context: Context, dot: Op, turns: int) -> None:
        """`turns`: how often a whole `dot` calls `advance`."""
        self.code = code = context.code
        # The right operand goes first: in a layer it is the weights, which are less likely to be in a cache.
        sources = [_load_behind(context, dot.operands[1], 0), _load_behind(context, dot.operands[0], 1)]
        loads = [each for each in sources if each]
        self.blocks = [_next_block(context, load, axis) for load, axis in loads]
        self.lines = _lines_at_once([load.result for load, _ in loads], turns)
        self.next_row = Slot.holding(code.integer(0))
        self.cursor, self.bytes_left = Slot.holding(code.zero("ptr")), Slot.holding(code.integer(0))
        self._start_row()

    def advance(self) -> None:
        if not self.blocks:
            return
        with self.code.only_if(self.bytes_left.get() > 0):
            cursor, distance = self.cursor.get(), self.lines * CACHE_LINE
            for line in range(0, distance, CACHE_LINE):
                prefetch_line(cursor.advanced(line))
            self.cursor.set(cursor.advanced(distance))
            self.bytes_left.set(left := self.bytes_left.get() - distance)
            with self.code.only_if(left <= 0):
                self._start_row()

    def _start_row(self) -> None:
        """Rows are numbered through all the blocks."""
        row = self.next_row.get()
        self.next_row.set(row + 1)
        for block in self.blocks:
            with self.code.only_if(row.compare("ult", block.row_count)):
                self.cursor.set(block.rows.address(row, 0))
                self.bytes_left.set(block.row_bytes)
            row -= block.row_count


def _lines_at_once(blocks: list[Value], turns: int) -> int:
    """Enough to get through the blocks in time, and a number that divides their rows."""
    needed = cdiv(sum(block.numel * block.element.size for block in blocks), CACHE_LINE * turns)
    rows = (cdiv(block.shape[1] * block.element.size, CACHE_LINE) for block in blocks)
    return min(next_power_of_2(needed), _MOST_LINES_AT_ONCE, *rows)


def _load_behind(context: Context, operand: Value, inner_axis: int) -> tuple[Op, int] | None:
    """The load of contiguous rows that an operand comes from, and its axis along the inner dimension."""
    if Optimisation.PREFETCH not in context.enabled or len(operand.shape) != 2:
        return None
    if op := producer(operand, *_CONVERSIONS):
        return _load_behind(context, op.operands[0], inner_axis)
    if op := producer(operand, *REINDEXING):
        axis = operand_axis(op, inner_axis)
        return None if axis is None else _load_behind(context, op.operands[0], axis)
    load = producer(operand, "load")
    if not load or inner_axis not in true_extents(mask_of(load)):
        return None
    is_regular = is_addressable(context, load) and Steps().along(load.operands[0], 1) == 1
    return (load, inner_axis) if is_regular else None


def _next_block(context: Context, load: Op, inner_axis: int) -> _Block:
    shape, extents = load.result.shape, true_extents(mask_of(load))
    row, column = corner = [size * (axis == inner_axis) for axis, size in enumerate(shape)]
    rows = Rows.starting_with(*(Evaluator(context).at(load.operands[0], (row + k, column)) for k in (0, 1)))
    height, width = (_count(context, extents.get(axis), corner[axis], shape[axis]) for axis in (0, 1))
    return _Block(rows, (width > 0).select(height, 0), width * load.result.element.size)


def _count(context: Context, extent: Extent | None, first: int, size: int) -> Reg:
    """How many of `size` indices from `first` on lie within the extent."""
    if extent is None:
        return context.code.integer(size)
    count = context.scalars[extent.limit].resize("i64") - first
    if extent.start:
        count -= context.scalars[extent.start].resize("i64")
    return count.intrinsic("smax", 0).intrinsic("smin", size)
