"""`dot`: a tile of accumulators stays in registers while a panel of B streams from the L1 cache."""

from ..ir import Op
from .builder import Reg, Slot
from .context import Context
from .indexing import each_position

_UNROLL = 4


def lower_dot(context: Context, op: Op) -> None:
    code, shape = context.code, op.result.shape
    rows, columns = shape[-2:]
    with (
        each_position(code, shape[:-2]) as batch,
        code.counting(0, columns, context.panel_width(op.result)) as column,
    ):
        first = 0
        for height, count in _tile_heights(rows, context.target.register_tile[0]):
            with code.counting(first, first + height * count, height) as row:
                _lower_tile(context, op, batch, [row + k for k in range(height)], column)
            first += height * count


def _tile_heights(rows: int, tallest: int) -> list[tuple[int, int]]:
    """(height, count) pairs. Rows come in powers of two, and tiles of four leave no short one."""
    if rows <= tallest:
        return [(rows, 1)]
    fours = next(count for count in range(tallest) if (rows - 4 * count) % tallest == 0)
    return [
        (height, count) for height, count in ((tallest, (rows - 4 * fours) // tallest), (4, fours)) if count
    ]


def _lower_tile(context: Context, op: Op, batch: list[Reg], rows: list[Reg], column: Reg) -> None:
    code, initial = context.code, op.operands[2]
    left, right, result = map(context.buffer, (*op.operands[:2], op.result))
    width, depth = context.panel_width(op.result), left.shape[-1]
    element, size = result.stored_type, result.element.size

    def initial_row(row: Reg) -> Reg:
        if initial.op and not context.storage.is_stored(initial):
            return context.elementwise.constant(initial.op).splat(width)
        return context.buffer(initial).read([*batch, row, column], width, -1)

    totals = [Slot.holding(initial_row(row)) for row in rows]
    zero, unroll = code.integer(0), min(_UNROLL, depth)
    left_corner, panel = left.address([*batch, rows[0], zero]), right.address([*batch, zero, column])
    with code.counting(0, depth, unroll) as first:
        left_cursor, right_cursor = left_corner.advanced(first * size), panel.advanced(first * (width * size))
        for k in range(unroll):
            b = right_cursor.advanced(k * width * size).load(element, width)
            for row, total in enumerate(totals):
                a = left_cursor.advanced((row * depth + k) * size).load(element)
                total.set(b.multiply_add(a, total.get()) if b.is_float else b * a + total.get())
    for row_index, total in zip(rows, totals, strict=True):
        result.write([*batch, row_index, column], total.get(), -1)
