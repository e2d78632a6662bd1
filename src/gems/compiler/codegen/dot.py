"""`dot`: a tile of accumulators stays in registers while a panel of B streams from the L1 cache."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

from ..dot_instructions import FMA, INSTRUCTIONS
from ..ir import Op
from .amx import AmxPanel
from .buffers import words_in
from .builder import Slot
from .context import Context
from .indexing import each_position
from .panel import Panel
from .registers import Reg, interleaved, joined

_UNROLL = 4


def lower_dot(context: Context, op: Op) -> None:
    code, shape = context.code, op.result.shape
    rows, columns = context.extent(op, "rows", shape[-2]), context.extent(op, "columns", shape[-1])
    depth = context.extent(op, "depth", op.operands[0].shape[-1])
    instruction = INSTRUCTIONS[op.attributes["instruction"]]
    tile, steps = instruction.register_tile(op, context.target), words_in(depth, instruction.group)
    panel_type = AmxPanel if instruction.is_amx else _VectorPanel
    with each_position(code, shape[:-2]) as batch, code.counting(0, columns, tile.columns) as column:
        panel, first = panel_type(context, op, batch, column, steps), 0
        for height, count in _tiles(shape[-2], tile.rows):
            last = first + height * count
            with (
                nullcontext() if isinstance(rows, int) else code.only_if(rows > first),
                code.counting(
                    first, last if isinstance(rows, int) else rows.intrinsic("smin", last), height
                ) as row,
            ):
                panel.lower_tile(row, height)
            first = last


def lower_extent(context: Context, op: Op) -> None:
    (start, limit), size = (context.scalars[operand] for operand in op.operands), op.attributes["size"]
    count = limit.resize("i64").intrinsic("ssub.sat", start.resize("i64")).intrinsic("smin", size)
    # Where `start + k` overflows, the mask turns true again.
    overflows = start > (1 << (start.bits - 1)) - 1 - size
    context.scalars[op.result] = overflows.select(size, count)


class _Tiles(NamedTuple):
    height: int
    number: int


def _tiles(rows: int, tallest: int) -> list[_Tiles]:
    """Covers a power of two with the tallest tiles and a few of four rows, so that none is shorter."""
    if rows <= tallest:
        return [_Tiles(rows, 1)]
    fours = next(count for count in range(tallest) if (rows - 4 * count) % tallest == 0)
    return [
        tiles for tiles in (_Tiles(tallest, (rows - 4 * fours) // tallest), _Tiles(4, fours)) if tiles.number
    ]


class _VectorPanel(Panel):
    def __init__(self, context: Context, op: Op, batch: list[Reg], column: Reg, steps: Reg | int) -> None:
        super().__init__(context, op, batch, column, steps)
        self.lanes = min(self.width, context.target.vector_bytes // op.result.element.size)
        self.excess = self._excess() if self.instruction.is_left_unsigned else None

    def lower_tile(self, first_row: Reg, height: int) -> None:
        left, together = self.left, self.instruction.rows
        rows = [first_row + k for k in range(height)]
        totals = [self._in_registers(rows[k : k + together]) for k in range(0, height, together)]
        corner = left.address([*self.batch, first_row, self.code.integer(0)])

        def left_words(step: Reg, ahead: int) -> Iterator[Reg]:
            cursor = corner.advanced(step * left.element.size)
            for first in range(0, height, together):
                offsets = ((first + k) * left.shape[-1] + ahead for k in range(together))
                words = [cursor.advanced(at * left.element.size).load(left.stored_type) for at in offsets]
                yield words[0] if together == 1 else joined([word.splat(1) for word in words])

        self._accumulate(totals, left_words)
        for k, row in enumerate(rows):
            both = joined([total.get() for total in totals[k // together]])
            picks = [(c - c % together + k % together) * together + c % together for c in range(self.width)]
            self.result.write([*self.batch, row, self.column], both.shuffle(picks), -1)

    def _in_registers(self, rows: list[Reg]) -> list[Slot]:
        """The initial totals. A register of two rows holds a square of them."""
        whole = interleaved([self._initial(row) for row in rows], run=len(rows))
        return [Slot.holding(piece) for piece in whole.pieces(self.lanes)]

    def _initial(self, row: Reg) -> Reg:
        context, initial = self.context, self.op.operands[2]
        if context.storage.is_stored(initial):
            value = context.buffer(initial).read([*self.batch, row, self.column], self.width, -1)
        else:  # passes/buffering.py stores all but zeros.
            value = self.code.constant(self.result.stored_type, 0, self.width)
        return value - self.excess if self.excess else value

    def _excess(self) -> Reg:
        """What the 128 that was added to every element on the left adds to each column."""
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
