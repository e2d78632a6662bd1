"""Lowers fused statements to loops."""

from ..ir import Op, Value, lane_axis
from ..schedule import Nest
from .buffers import Buffer
from .context import Context
from .indexing import LANES, Index, each_position, with_coordinate
from .prefetch import accesses_to_prefetch
from .reductions import AcrossRows, AlongRow
from .rows import Row
from .vectors import UnmaskedEvaluator, VectorEvaluator

# Costs of a loop's body, in the units of analysis/cost.py. A light one is unrolled over four registers, a
# heavy one not at all, and the rest over two.
_LIGHT, _HEAVY = 80, 300


def vector_width(context: Context, ops: set[Op]) -> int:
    """The lanes that one turn of a loop takes.

    Several registers at a time hide the latency of each instruction, even where some spill. But unrolling a
    long body makes it too slow to compile.
    """
    costs, lanes = context.storage.costs, context.target.lanes
    if any(op.name == "gather" or (op.name in ("load", "store") and costs.is_scattered(op)) for op in ops):
        return lanes
    cost = sum(map(costs.of, ops))
    return lanes if cost > _HEAVY else 2 * lanes if cost > _LIGHT else min(4 * lanes, 32)


def lower_nest(context: Context, nest: Nest) -> None:
    """Loops over all axes but the lane axis, and has rows.py walk along that."""
    axis = lane_axis(nest.shape)
    wide = vector_width(context, context.schedule.evaluated_ops(nest.statements))
    if any(op.name in ("reduce", "store") for op in nest.statements):
        # A short row would leave too much to the masked vectors, and too many totals to combine.
        wide = min(wide, max(nest.shape[axis] // 4, context.target.lanes))
    upcoming = accesses_to_prefetch(context, nest)
    reductions = [op for op in nest.statements if op.name == "reduce"]
    across = {op: AcrossRows(context, op) for op in reductions if op.attributes["axis"] != axis}
    with each_position(context.code, nest.shape, skip=[axis]) as outer:
        index = with_coordinate(outer, axis, LANES)
        along = {op: AlongRow(context, op, index) for op in reductions if op not in across}

        def body(vector: VectorEvaluator) -> bool:
            if isinstance(vector, UnmaskedEvaluator):
                for access, ahead in upcoming.items():
                    vector.prefetch(access, index, ahead)
            for op in nest.statements:
                if op in along:
                    along[op].accumulate(vector)
                elif op in across:
                    across[op].accumulate(vector, index)
                else:
                    _lower_statement(vector, nest, op, index)
            return not across and all(
                along[op].is_idempotent(vector) if op in along else _has_no_effect(vector, nest, op, index)
                for op in nest.statements
            )

        only_stores = all(
            op.name == "store"
            or (op.name not in ("reduce", "assert") and not _is_buffered(context, nest, op))
            for op in nest.statements
        ) and any(op.name == "store" for op in nest.statements)
        Row(context, nest.shape[axis], wide, body, only_stores).walk()
        for of_row in along.values():
            of_row.finish()
    for of_nest in across.values():
        of_nest.finish()


def _is_buffered(context: Context, nest: Nest, op: Op) -> bool:
    return context.schedule.needs_buffer(op.result, nest)


def _has_no_effect(vector: VectorEvaluator, nest: Nest, op: Op, index: Index) -> bool:
    if op.name == "store":
        return vector.mask(op, index).constant == 0
    return op.name != "assert" and not _is_buffered(vector.context, nest, op)


def _lower_statement(vector: VectorEvaluator, nest: Nest, op: Op, index: Index) -> None:
    context = vector.context
    with context.code.within(vector.section):
        if op.name == "store":
            vector.store(op, index)
        elif op.name == "assert":
            with context.code.only_if(~vector.at(op.operands[0], index).all()):
                context.fail(op, op.attributes["message"])
        else:
            value = vector.at(op.operands[0], index) if op.name == "copy" else vector.compute(op, index)[0]
            vector.known[op.result, index] = value
            if _is_buffered(context, nest, op):
                context.buffer(op.result).write(vector.coordinates(index), value.splat(vector.lanes))


def write_row(context: Context, value: Value, index: Index, buffer: Buffer, place: Index) -> None:
    """Evaluates the row `index` of a block into the row `place` of a buffer."""
    ops = context.schedule.lazy_ops_behind(value)

    def body(vector: VectorEvaluator) -> None:
        row = vector.at(value, index).splat(vector.lanes)
        buffer.write(vector.coordinates(place), row, place.index(LANES))

    Row(context, value.shape[index.index(LANES)], vector_width(context, ops), body, only_stores=False).walk()


def write_block(context: Context, value: Value, buffer: Buffer) -> None:
    axis = lane_axis(value.shape)
    with each_position(context.code, value.shape, skip=[axis]) as outer:
        index = with_coordinate(outer, axis, LANES)
        write_row(context, value, index, buffer, index)


def copy_buffer(source: Buffer, destination: Buffer) -> None:
    code = source.base.code
    arguments = [destination.base, source.base, code.integer(source.bytes), code.constant("i1", 0)]
    code.call("llvm.memcpy.p0.p0.i64", arguments)


def clear_buffer(buffer: Buffer) -> None:
    code = buffer.base.code
    arguments = [buffer.base, code.constant("i8", 0), code.integer(buffer.bytes), code.constant("i1", 0)]
    code.call("llvm.memset.p0.i64", arguments)
