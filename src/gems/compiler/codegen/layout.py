"""The statements that move a block's elements: transpose, interleave, join and cat."""

from ..dot_instructions import TILE_SIDE
from ..ir import Layout, Op, lane_axis
from .buffers import row_major, words_in
from .context import Context
from .indexing import LANES, each_position, with_coordinate
from .nests import vector_width, write_block, write_row
from .registers import Reg, interleaved
from .rows import Row
from .vectors import VectorEvaluator


def lower_transpose(context: Context, op: Op) -> None:
    """A few rows at a time go into a strip that stays in L1, and leave it as squares of vectors."""
    code, source, order = context.code, op.operands[0], op.attributes["order"]
    along, across = lane_axis(source.shape), order[lane_axis(op.result.shape)]
    panel, group = Layout.of(op.result)
    result = context.buffer(op.result).in_words(group, -2)
    side = min(context.target.lanes, source.shape[along] // group, source.shape[across])
    strip = context.arena.allocate(source.element, (side, source.shape[along]))
    words = strip.in_words(group, -1)
    # A `dot` reads whole panels, and as many words along its inner dimension as an AMX tile has.
    rows = _rounded_up(context.extent(op, "columns", source.shape[across]), panel)
    depth = words_in(context.extent(op, "depth", source.shape[along]), group)
    steps = _rounded_up(depth, min(TILE_SIDE, words.shape[-1]))
    with (
        each_position(code, source.shape, skip=[along, across]) as corner,
        code.counting(0, rows, side) as first_row,
    ):
        with code.counting(0, side) as row:
            index = with_coordinate(with_coordinate(corner, across, first_row + row), along, LANES)
            write_row(context, source, index, strip, (row, LANES))
        with code.counting(0, steps, side) as first_column:
            square = [words.read([code.integer(k), first_column], side) for k in range(side)]
            for k, column in enumerate(_transposed(square)):
                corner[across], corner[along] = first_row, first_column + k
                result.write([corner[axis] for axis in order], column)
    context.arena.release(strip)


def _rounded_up(extent: Reg | int, multiple: int) -> Reg | int:
    """A whole dimension stays as it is. Any other extent becomes at least one `multiple`."""
    return extent if isinstance(extent, int) else (extent.intrinsic("smax", 1) + (multiple - 1)) & -multiple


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


def lower_interleave(context: Context, op: Op) -> None:
    (source,), group = op.operands, op.attributes["group"]
    words = context.buffer(op.result).in_words(group, -2)
    with each_position(context.code, words.shape, skip=[len(words.shape) - 1]) as (*batch, row, _):
        rows = [(*batch, row * group + k, LANES) for k in range(group)]

        def body(vector: VectorEvaluator) -> None:
            whole = interleaved([vector.at(source, index).splat(vector.lanes) for index in rows])
            words.write([*batch, row, vector.position], whole.reinterpret(words.stored_type))

        wide = vector_width(context, context.schedule.lazy_ops_behind(source))
        Row(context, source.shape[-1], wide, body, only_stores=False).walk()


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
