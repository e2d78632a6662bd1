"""`dot`: a tile of accumulators stays in registers while a panel of B streams from the L1 cache.

This is the inner kernel of Goto and van de Geijn's "Anatomy of high-performance matrix multiplication"
(2008). At each step along K it loads one row of the panel as vectors, broadcasts one element for each row of
the tile, and multiplies every pair. The blocking for the outer caches is the Triton kernel's own tiling.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from ..dot_instructions import FMA, INSTRUCTIONS, TILE_SIDE
from ..ir import Layout, Op
from .amx import AmxPanel
from .buffers import rounded_up, words_in
from .builder import Slot
from .context import Context
from .in_place import Rows, read_rows, rows_of_buffer
from .indexing import LANES, each_position
from .lookahead import Lookahead
from .panel import Panel
from .registers import Reg, interleaved, joined

# Steps along K in one turn of the loop, which share its counter and its address arithmetic.
_UNROLL = 4
# Up to this many passes over the left operand, reading it in place is cheaper than copying it first.
_FEW_PANELS = 4


def lower_dot(context: Context, op: Op) -> None:
    code, shape = context.code, op.result.shape
    rows, columns = context.extent(op, "rows", shape[-2]), context.extent(op, "columns", shape[-1])
    depth = context.extent(op, "depth", op.operands[0].shape[-1])
    instruction = INSTRUCTIONS[op.attributes["instruction"]]
    tile, steps = instruction.register_tile(op, context.target), words_in(depth, instruction.group)
    terms_in_a_turn = tile.rows * tile.columns * _UNROLL * instruction.group
    turns = max(op.result.numel * op.operands[0].shape[-1] // terms_in_a_turn, 1)
    # AMX is done with a block too soon: prefetches between its instructions made it slower.
    new_panel = AmxPanel if instruction.is_amx else partial(_VectorPanel, Lookahead(context, op, turns))
    runs = _tile_runs(shape[-2], code.integer(0).like(rows), tile.rows)
    with (
        each_position(code, shape[:-2]) as batch,
        _left_operand(context, op, batch, runs[-1].last, steps) as left,
        code.counting(0, columns, tile.columns) as column,
    ):
        panel = new_panel(context, op, left, batch, column, steps)
        for first, last, height in runs:
            with code.only_if(first < last), code.counting(first, last, height) as row:
                panel.lower_tile(row, height)


def lower_extent(context: Context, op: Op) -> None:
    (start, limit), size = (context.scalars[operand] for operand in op.operands), op.attributes["size"]
    count = limit.resize("i64").intrinsic("ssub.sat", start.resize("i64")).intrinsic("smin", size)
    # Where `start + k` overflows, the mask turns true again.
    overflows = start > (1 << (start.bits - 1)) - 1 - size
    context.scalars[op.result] = overflows.select(size, count)


@contextmanager
def _left_operand(context: Context, op: Op, batch: list[Reg], rows: Reg, steps: Reg | int) -> Iterator[Rows]:
    block, instruction = op.operands[0], INSTRUCTIONS[op.attributes["instruction"]]
    if context.storage.is_stored(block):
        yield rows_of_buffer(context.buffer(block), batch)
        return
    unroll = TILE_SIDE if instruction.is_amx else _UNROLL
    depth = rounded_up(steps, min(unroll, block.shape[-1] // instruction.group)) * instruction.group
    # Rows that lie far apart fall on the same cache sets and evict each other. So a compact copy pays if
    # many panels read them, except with AMX, whose product takes less time than the copy.
    panels = op.result.shape[-1] // Layout.of(op.operands[1]).panel
    may_stay = instruction.is_amx or panels <= _FEW_PANELS
    spare = context.arena.allocate(block.element, block.shape)
    yield read_rows(context, block, lambda row: (row, LANES), rows, depth, spare, may_stay=may_stay)
    context.arena.release(spare)


class _TileRun(NamedTuple):
    """Register tiles of one height, which cover the rows from `first` up to `last`."""

    first: Reg
    last: Reg
    height: int


def _tile_runs(size: int, rows: Reg, tallest: int) -> list[_TileRun]:
    """Covers the first `rows` of a block of `size`, which is a power of two."""
    zero, tallest = rows.like(0), min(tallest, size)
    if size % tallest == 0:
        return [_TileRun(zero, zero + rounded_up(rows, tallest), tallest)]
    # Tiles of six rows and at most two of four add up to any even number from four on.
    assert tallest == 6
    last = zero + rounded_up(rows.intrinsic("smax", 4), 2)
    middle = last - last.binary("urem", 3) * 4
    return [_TileRun(zero, middle, 6), _TileRun(middle, last, 4)]


class _VectorPanel(Panel):
    def __init__(
        self, lookahead: Lookahead, context: Context, op: Op, left: Rows, batch: list[Reg], column: Reg,
        steps: Reg | int,
    ) -> None:  # fmt: skip
        super().__init__(context, op, left, batch, column, steps)
        self.lookahead = lookahead
        self.lanes = min(self.width, context.target.vector_bytes // op.result.element.size)
        self.excess = self._excess() if self.instruction.is_left_unsigned else None

    def lower_tile(self, first_row: Reg, height: int) -> None:
        together, word = self.instruction.rows, self.right.element.size
        rows = [first_row + k for k in range(height)]
        totals = self._initial_totals(rows)
        corner = self.left.address(first_row, 0)

        def left_words(step: Reg, ahead: int) -> Iterator[Reg]:
            cursor = Rows(corner.advanced(step * word), self.left.stride)
            for first in range(0, height, together):
                places = (cursor.address(first + k, ahead * word) for k in range(together))
                words = [place.load(self.right.stored_type) for place in places]
                yield words[0] if together == 1 else joined([word.splat(1) for word in words])

        self._accumulate(totals, left_words)
        for k, row in enumerate(rows):
            both = joined([total.get() for total in totals[k // together]])
            picks = [(c - c % together + k % together) * together + c % together for c in range(self.width)]
            self.result.write([*self.batch, row, self.column], both.shuffle(picks), -1)

    def _initial_totals(self, rows: list[Reg]) -> list[list[Slot]]:
        code, together = self.code, self.instruction.rows
        zeros = code.constant(self.result.stored_type, 0, self.width)
        groups = [rows[k : k + together] for k in range(0, len(rows), together)]
        totals = [[Slot.holding(each) for each in self._in_registers([zeros] * together)] for _ in groups]
        if self.starts_from_zero.constant != 1:
            stored = self.context.buffer(self.op.operands[2])
            with code.only_if(~self.starts_from_zero):
                for slots, group in zip(totals, groups, strict=True):
                    values = [stored.read([*self.batch, row, self.column], self.width, -1) for row in group]
                    for slot, register in zip(slots, self._in_registers(values), strict=True):
                        slot.set(register)
        return totals

    def _in_registers(self, rows: list[Reg]) -> list[Reg]:
        """Rows of totals in the order of the registers. ARM's matrix instructions hold a 2 x 2 square in
        each.
        """
        corrected = [row - self.excess if self.excess else row for row in rows]
        return interleaved(corrected, run=len(rows)).pieces(self.lanes)

    def _excess(self) -> Reg:
        """128 times each column's sum.

        `vpdpbusd` takes its left operand as unsigned, so 128 was added to each of its elements. The totals
        start that much lower.
        """
        totals = [
            Slot.holding(self.code.constant("i32", 0, self.lanes)) for _ in range(self.width // self.lanes)
        ]
        self._accumulate([totals], lambda step, ahead: [self.code.constant("i32", 0x80808080)])
        return joined([total.get() for total in totals])

    def _accumulate(self, totals: list[list[Slot]], left_words: Callable[[Reg, int], Iterable[Reg]]) -> None:
        """The loop along the inner dimension. `left_words` gives an operand for each row of `totals`."""
        right = self.right
        unroll, row_bytes = min(_UNROLL, right.shape[-2]), self.width * right.element.size
        panel = right.address([*self.batch, self.code.integer(0), self.column])
        with self.code.counting(0, self.steps, unroll) as step:
            self.lookahead.advance()
            cursor = panel.advanced(step * row_bytes)
            for ahead in range(unroll):
                words = cursor.advanced(ahead * row_bytes).load(right.stored_type, self.width)
                vectors = words.pieces(self.lanes // self.instruction.rows)
                for row, a in zip(totals, left_words(step, ahead), strict=True):
                    for total, b in zip(row, vectors, strict=True):
                        total.set(self._multiply_add(total.get(), a.splat(b.lanes), b))

    def _multiply_add(self, total: Reg, a: Reg, b: Reg) -> Reg:
        if self.instruction is FMA:
            return b.multiply_add(a, total) if b.is_float else b * a + total
        name = self.instruction.intrinsic.format(bits=total.lanes * total.bits)
        operands = [each.reinterpret(self.instruction.parameter) for each in (a, b)]
        return self.code.call(f"llvm.{name}", [total, *operands], total.element, total.lanes)
