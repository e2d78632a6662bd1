"""`scan`, from buffers to buffers: a vector at a time, carrying the running total along."""

from ..analysis.combiners import identity_of
from ..ir import Op, lane_axis
from .builder import Slot
from .context import Context
from .floats import register_type
from .indexing import each_position
from .reductions import combine, combine_unless_first
from .registers import Reg


def lower_scan(context: Context, op: Op) -> None:
    code, shape, axis = context.code, op.result.shape, op.attributes["axis"]
    along = lane_axis(shape)
    lanes, is_reversed = min(context.target.lanes, shape[along]), op.attributes["reverse"]
    stride = lanes if axis == along else 1
    carries = [Slot(code, register_type(result.element), lanes) for result in op.results]
    identity = identity_of(op)

    def in_scan_order(value: Reg) -> Reg:
        return value.shuffle(range(lanes)[::-1]) if is_reversed and axis == along else value

    def advance(coordinates: list[Reg], step: Reg) -> None:
        coordinates[axis] = shape[axis] - stride - step if is_reversed else step
        values = [in_scan_order(context.buffer(operand).read(coordinates, lanes)) for operand in op.operands]
        if axis == along:
            values = _scan_lanes(context, op, values)
        is_first, carried = step.equals(0) & int(identity is None), [carry.get() for carry in carries]
        running = ends = combine_unless_first(context, op, is_first, carried, values)
        if axis == along:
            # Taking the last lane of `running` would make each step wait for a slow shuffle.
            last = [value.shuffle([lanes - 1] * lanes) for value in values]
            ends = combine_unless_first(context, op, is_first, carried, last)
        for result, carry, value, end in zip(op.results, carries, running, ends, strict=True):
            carry.set(end)
            context.buffer(result).write(coordinates, in_scan_order(value))

    with (
        each_position(code, shape, skip=[axis, along]) as coordinates,
        code.counting(0, lanes if axis == along else shape[along], lanes) as column,
    ):
        coordinates[along] = column
        if identity is not None:
            carries[0].set(code.constant(register_type(op.result.element), identity).splat(lanes))
        with code.counting(0, shape[axis], stride) as step:
            advance(coordinates, step)


def _scan_lanes(context: Context, op: Op, values: list[Reg]) -> list[Reg]:
    """Scans one vector in log2(lanes) rounds. In each, the upper half of a group adds the total of the lower.

    This is the prefix network of Sklansky's "Conditional-sum addition logic" (1960).
    """
    lanes, half = values[0].lanes, 1
    while half < lanes:
        lower_total = [(lane & -2 * half) + half - 1 for lane in range(lanes)]
        combined = combine(context, op, [value.shuffle(lower_total) for value in values], values)
        upper_half = [lane + lanes * bool(lane & half) for lane in range(lanes)]
        values = [old.shuffle(upper_half, new) for old, new in zip(values, combined, strict=True)]
        half *= 2
    return values
