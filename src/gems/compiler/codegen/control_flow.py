"""`for`, `while` and `if`, and the values that they carry."""

from collections.abc import Callable

from ..analysis.extents import is_positive_zeros
from ..ir import Op, Region, Value
from ..optimisations import Optimisation
from .buffers import Buffer
from .builder import Slot
from .context import Context
from .floats import register_type
from .nests import clear_buffer, copy_buffer, write_block

LowerRegion = Callable[[Region], None]


class Carried:
    """The variables behind a list of values: a slot for each scalar, a buffer for each block."""

    def __init__(self, context: Context, values: list[Value]) -> None:
        self.context = context
        self.places: list[Slot | Buffer] = [
            context.buffer(value) if value.shape else Slot(context.code, register_type(value.element))
            for value in values
        ]

    def bind(self, values: list[Value]) -> None:
        for value, place in zip(values, self.places, strict=True):
            if isinstance(place, Slot):
                self.context.scalars[value] = place.get()

    def assign(self, values: list[Value]) -> None:
        """All at once: a source that is also another's destination is set aside first."""
        context, copies, spares = self.context, [], []
        for value, place in zip(values, self.places, strict=True):
            if isinstance(place, Slot):
                place.set(context.scalars[value])
            elif not context.storage.is_stored(value):
                write_block(context, value, place)
            elif (source := context.buffer(value)) is not place:
                if any(source is other for other in self.places):
                    spares.append(context.arena.allocate(value.element, value.shape))
                    copy_buffer(source, source := spares[-1])
                copies.append((source, place))
        for source, destination in copies:
            copy_buffer(source, destination)
        for spare in spares:
            context.arena.release(spare)


def lower_for(context: Context, op: Op, lower_region: LowerRegion) -> None:
    code, (body,) = context.code, op.regions
    start, stop, step = (context.scalars[operand] for operand in op.operands[:3])
    carried = Carried(context, op.results)
    uncleared = _accumulators_from_zero(context, op)
    carried.assign([result if k in uncleared else op.operands[3 + k] for k, result in enumerate(op.results)])
    # Counting in 64 bits keeps a 32-bit counter from wrapping past its bound.
    is_signed = not op.attributes.get("unsignedCmp")
    first, bound = start.resize("i64", is_signed), stop.resize("i64", is_signed)
    below = "slt" if is_signed else "ult"
    for position in uncleared:
        with code.only_if(~first.compare(below, bound)):
            clear_buffer(context.buffer(op.results[position]))
    counter = Slot.holding(first)
    with code.forever() as end:
        index = counter.get()
        code.leave_unless(index.compare(below, bound), end)
        context.is_still_zero.update((body.arguments[1 + k], index.equals(first)) for k in uncleared)
        context.scalars[body.arguments[0]] = index.resize(start.element)
        carried.bind(body.arguments[1:])
        lower_region(body)
        carried.assign(body.yielded)
        counter.set(index + step.resize("i64", is_signed))
    carried.bind(op.results)


def _accumulators_from_zero(context: Context, loop: Op) -> list[int]:
    """The places of carried blocks that need no clearing: only a `dot` reads them, to add to them."""
    if Optimisation.UNCLEARED_TOTALS not in context.enabled:
        return []
    places = []
    for place, argument in enumerate(loop.regions[0].arguments[1:]):
        readers = list(context.storage.readers[argument])
        if len(readers) == 1 and readers[0].name == "dot" and is_positive_zeros(loop.operands[3 + place]):
            left, right, accumulator = readers[0].operands[:3]
            behind_left = (value for op in context.schedule.lazy_ops_behind(left) for value in op.operands)
            if argument is accumulator and argument not in (left, right, *behind_left):
                places.append(place)
    return places


def lower_while(context: Context, op: Op, lower_region: LowerRegion) -> None:
    test, body = op.regions
    tested, passed = Carried(context, test.arguments), Carried(context, op.results)
    tested.assign(op.operands)
    with context.code.forever() as end:
        tested.bind(test.arguments)
        lower_region(test)
        passed.assign(test.yielded[1:])
        context.code.leave_unless(context.scalars[test.yielded[0]], end)
        passed.bind(body.arguments)
        lower_region(body)
        tested.assign(body.yielded)
    passed.bind(op.results)


def lower_if(context: Context, op: Op, lower_region: LowerRegion) -> None:
    results = Carried(context, op.results)
    for section, arm in zip(context.code.branch(context.scalars[op.operands[0]]), op.regions, strict=True):
        with context.code.within(section):
            lower_region(arm)
            results.assign(arm.yielded)
    results.bind(op.results)
