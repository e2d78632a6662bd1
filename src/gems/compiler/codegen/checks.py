"""`check`: hands the addresses of an access to checking/routine.py, a contiguous run as one."""

from ..checking.routine import ACCESSES, MASKED_OFF, STAMP_STEP, SYMBOL, UNTRACKED, State, word
from ..ir import Op, lane_axis
from ..opset import operand_named
from .context import Context
from .evaluate import Evaluator
from .indexing import LANES, Index, each_position, with_coordinate
from .registers import Reg
from .rows import Row
from .vectors import UnmaskedEvaluator, VectorEvaluator

_LONGEST_RUN = 32


def begin_program(state: Reg) -> None:
    stamp = word(state, State.STAMP)
    stamp.store(stamp.load("i64") + STAMP_STEP)
    word(state, State.IS_SYNCHRONISED).store(state.code.integer(0))


def lower_check(context: Context, op: Op, state: Reg) -> None:
    if sources := context.storage.aliasing.arguments_behind(op.operands[0]):
        _Check(context, op, state, sources[0]).lower()
    if op.attributes["synchronises"]:
        word(state, State.IS_SYNCHRONISED).store(context.code.integer(1))


class _Check:
    def __init__(self, context: Context, op: Op, state: Reg, argument: int) -> None:
        self.context, self.code = context, context.code
        self.op, self.state, self.argument = op, state, argument
        self.pointers = op.operands[0]
        assert self.pointers.element.pointee
        self.size = self.pointers.element.pointee.size

    def lower(self) -> None:
        if not (shape := self.pointers.shape):
            self.each_lane(Evaluator(self.context), ())
            return
        axis, is_scattered = lane_axis(shape), self.context.storage.costs.is_scattered(self.op)
        wide = self.context.target.lanes if is_scattered else _LONGEST_RUN
        with each_position(self.code, shape, skip=[axis]) as outer:
            index = with_coordinate(outer, axis, LANES)
            Row(
                self.context, shape[axis], wide, lambda vector: self.vector(vector, index), only_stores=True
            ).walk()

    def vector(self, vector: VectorEvaluator, index: Index) -> None:
        with self.code.within(vector.section):
            even = vector.even_pointers(self.op, index) if isinstance(vector, UnmaskedEvaluator) else None
            if even and even.step.constant == self.size and vector.mask(self.op, index).constant:
                vector.spacing_condition(even)  # Limits the loop to where the addresses are even.
                first = vector.first_address(even).cast("ptrtoint", "i64")
                self.call(first, self.size * vector.lanes, self.values(vector, index))
            else:
                self.each_lane(vector, index)

    def each_lane(self, evaluator: Evaluator, index: Index) -> None:
        mask = evaluator.mask(self.op, index)
        addresses = mask.select(evaluator.at(self.pointers, index).cast("ptrtoint", "i64"), MASKED_OFF)
        if operand_named(self.op, "value"):  # Lanes that share an address may differ in their values.
            addresses = addresses.splat(evaluator.lanes)
        self.call(addresses, self.size, self.values(evaluator, index))

    def values(self, evaluator: Evaluator, index: Index) -> Reg:
        """The address of what is about to be stored, or null."""
        if value := operand_named(self.op, "value"):
            return self.spilled(evaluator.at(value, index).splat(evaluator.lanes))
        return self.code.zero("ptr")

    def spilled(self, value: Reg) -> Reg:
        place = self.code.stack(value.type)
        place.store(value)
        return place

    def call(self, addresses: Reg, size: int, values: Reg) -> None:
        code, access = self.code, self.op.attributes["access"]
        kind = ACCESSES.index(access) if self.op.attributes["may_race"] else UNTRACKED
        site = [self.state, code.integer(self.argument), code.constant("i32", kind)]
        places = [self.spilled(addresses), code.integer(addresses.lanes or 1), code.integer(size)]
        status = code.call(SYMBOL, [*site, *places, values], "i32")
        with code.only_if(~status.equals(0)):
            self.context.fail(self.op, access)
