"""The statements that move a block's elements: transpose, interleave, join and cat."""

from ..dot_instructions import TILE_SIDE
from ..ir import Layout, Op, lane_axis
from .buffers import CACHE_LINE, rounded_up, row_major, words_in
from .context import Context
from .in_place import read_rows
from .indexing import LANES, Index, each_position, with_coordinate
from .nests import vector_width, write_block
from .registers import Reg, interleaved
from .rows import Row
from .vectors import VectorEvaluator

_DEEPEST_STEP = 4 * TILE_SIDE  # Of a `dot` along its inner dimension: an AMX tile of int8.


def lower_transpose(context: Context, op: Op) -> None:
    """A few rows at a time are read in place or go into a strip in L1, and leave as squares of vectors."""
    code, source, order = context.code, op.operands[0], op.attributes["order"]
    along, across = lane_axis(source.shape), order[lane_axis(op.result.shape)]
    panel, group = Layout.of(op.result)
    result = context.buffer(op.result).in_words(group, -2)
    side = min(context.target.lanes, source.shape[along] // group, source.shape[across])
    strip = context.arena.allocate(source.element, (side, source.shape[along]))
    words = strip.in_words(group, -1)
    # A `dot` reads whole panels on its right, and whole steps on its left.
    grain = panel or min(_DEEPEST_STEP, source.shape[across])
    rows = rounded_up(context.extent(op, "rows", source.shape[across]), grain)
    steps = _words_read(context.extent(op, "columns", source.shape[along]), words.shape[-1], group)
    # A square that reads only part of each cache line needs those lines again for the next square. In place
    # they may all fall on one cache set and be evicted by then, so such rows are copied.
    takes_whole_lines = side * words.element.size >= CACHE_LINE and source.element.bits > 1
    with (
        each_position(code, source.shape, skip=[along, across]) as corner,
        code.counting(0, rows, side) as first_row,
    ):

        def row_at(row: Reg) -> Index:
            return with_coordinate(with_coordinate(corner, across, first_row + row), along, LANES)

        lying = read_rows(context, source, row_at, side, steps * group, strip, may_stay=takes_whole_lines)
        with code.counting(0, steps, side) as first_column:
            starts = (lying.address(k, first_column * words.element.size) for k in range(side))
            square = [words.load(start, side) for start in starts]
            for k, column in enumerate(_transposed(square)):
                corner[across], corner[along] = first_row, first_column + k
                result.write([corner[axis] for axis in order], column)
    context.arena.release(strip)


def _words_read(depth: Reg | int, words: int, group: int) -> Reg | int:
    """How many words of its inner dimension a `dot` may read, in steps of up to an AMX tile's."""
    return rounded_up(words_in(depth, group), min(TILE_SIDE, words))


def _transposed(rows: list[Reg]) -> list[Reg]:
    """Transposes a square of vectors with shuffles.

    First each 4 x 4 square within 128 bits is transposed, since shuffles that stay there are cheapest. Then
    the off-diagonal blocks of 4, 8 and so on are swapped.
    """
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
    code, source, group = context.code, op.operands[0], op.attributes["group"]
    words = context.buffer(op.result).in_words(group, -2)
    steps = _words_read(context.extent(op, "rows", source.shape[-2]), words.shape[-2], group)
    with each_position(code, words.shape[:-2]) as batch, code.counting(0, steps) as row:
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
