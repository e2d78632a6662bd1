"""`dot`: a tile of accumulators stays in registers while a panel of B streams from the L1 cache."""

from contextlib import nullcontext
from typing import NamedTuple

from ..ir import Op
from ..opset import operand_named
from .builder import Slot
from .context import Context
from .indexing import each_position
from .registers import Reg

_UNROLL = 4


def lower_dot(context: Context, op: Op) -> None:
    code, shape = context.code, op.result.shape
    rows, columns = _extent(context, op, "rows", shape[-2]), _extent(context, op, "columns", shape[-1])
    depth = _extent(context, op, "depth", op.operands[0].shape[-1])
    with (
        each_position(code, shape[:-2]) as batch,
        code.counting(0, columns, context.panel_width(op.result)) as column,
    ):
        first = 0
        for height, count in _tiles(shape[-2], context.target.register_tile.rows):
            last = first + height * count
            with (
                nullcontext() if isinstance(rows, int) else code.only_if(rows > first),
                code.counting(
                    first, last if isinstance(rows, int) else rows.intrinsic("smin", last), height
                ) as row,
            ):
                _lower_tile(context, op, batch, [row + k for k in range(height)], column, depth)
            first = last


def _extent(context: Context, op: Op, name: str, size: int) -> Reg | int:
    """How much of a dimension must be computed; see passes/dot_extents.py."""
    extent = operand_named(op, name)
    return size if extent is None or context.scalars[extent].constant == size else context.scalars[extent]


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


def _lower_tile(
    context: Context, op: Op, batch: list[Reg], rows: list[Reg], column: Reg, live_depth: Reg | int
) -> None:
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
    with code.counting(0, live_depth, unroll) as first:
        left_cursor, right_cursor = left_corner.advanced(first * size), panel.advanced(first * (width * size))
        for k in range(unroll):
            b = right_cursor.advanced(k * width * size).load(element, width)
            for row, total in enumerate(totals):
                a = left_cursor.advanced((row * depth + k) * size).load(element)
                total.set(b.multiply_add(a, total.get()) if b.is_float else b * a + total.get())
    for row_index, total in zip(rows, totals, strict=True):
        result.write([*batch, row_index, column], total.get(), -1)
