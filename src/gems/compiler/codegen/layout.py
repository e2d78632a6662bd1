"""The statements that move a block's elements: transpose, join and cat."""

from ..ir import Op, lane_axis
from .buffers import row_major
from .context import Context
from .indexing import LANES, each_position, with_coordinate
from .nests import write_block, write_row
from .registers import Reg


def lower_transpose(context: Context, op: Op) -> None:
    """A few rows at a time go into a strip that stays in L1, and leave it as squares of vectors."""
    code, (source,), order = context.code, op.operands, op.attributes["order"]
    along, across = lane_axis(source.shape), order[lane_axis(op.result.shape)]
    side = min(context.target.lanes, source.shape[along], source.shape[across])
    result = context.buffer(op.result)
    strip = context.arena.allocate(source.element, (side, source.shape[along]))
    with (
        each_position(code, source.shape, skip=[along, across]) as corner,
        code.counting(0, source.shape[across], side) as first_row,
    ):
        with code.counting(0, side) as row:
            index = with_coordinate(with_coordinate(corner, across, first_row + row), along, LANES)
            write_row(context, source, index, strip, (row, LANES))
        with code.counting(0, source.shape[along], side) as first_column:
            square = [strip.read([code.integer(k), first_column], side) for k in range(side)]
            for k, column in enumerate(_transposed(square)):
                corner[across], corner[along] = first_row, first_column + k
                result.write([corner[axis] for axis in order], column)
    context.arena.release(strip)


def _transposed(rows: list[Reg]) -> list[Reg]:
    """Squares of four within each 128 bits, where shuffles are cheapest, then ever larger blocks."""
    side = len(rows)

    def shuffled(a: Reg, b: Reg, pattern: tuple[int, ...]) -> Reg:
        return a.shuffle(
            [group + pick % 4 + side * (pick // 4) for group in range(0, side, 4) for pick in pattern], b
        )

    result: list[Reg] = []
    for a, b, c, d in zip(rows[::4], rows[1::4], rows[2::4], rows[3::4], strict=True):
        for pattern in ((0, 4, 1, 5), (2, 6, 3, 7)):
            upper, lower = shuffled(a, b, pattern), shuffled(c, d, pattern)
            result += [shuffled(upper, lower, (0, 1, 4, 5)), shuffled(upper, lower, (2, 3, 6, 7))]
    block = 4
    while block < side:
        firsts = [lane + (side - block) * bool(lane & block) for lane in range(side)]
        for k in (k for k in range(side) if not k & block):
            a, b = result[k], result[k + block]
            result[k], result[k + block] = (
                a.shuffle(firsts, b),
                a.shuffle([pick + block for pick in firsts], b),
            )
        block *= 2
    return result


def lower_join(context: Context, op: Op) -> None:
    result = context.buffer(op.result)
    for half, operand in enumerate(op.operands):
        if operand.shape:
            write_block(context, operand, result.viewed(operand.shape, result.strides[:-1], half))
        else:
            result.write([context.code.integer(half)], context.scalars[operand])


def lower_cat(context: Context, op: Op) -> None:
    result = context.buffer(op.result)
    for half, operand in enumerate(op.operands):
        write_block(
            context, operand, result.viewed(operand.shape, row_major(operand.shape), half * operand.numel)
        )
