"""Lowers a kernel to the LLVM function that runs one program of its grid.

    i32 program(ptr arguments, ptr scratch, ptr grid, i32 x, i32 y, i32 z)

Each argument takes eight bytes; floats arrive as doubles. The result is 0, or the number of a fault.
In checked mode one more argument points to the state of checking/routine.py.
"""

from collections import defaultdict
from collections.abc import Callable

from ..ir import Function, Op, Region, Value
from ..opset import ATOMICS, CHECKS, LAZY, SPECULATABLE
from ..schedule import Nest
from . import floats
from .amx import tiles_configured
from .checks import begin_program, lower_check
from .context import Context
from .control_flow import lower_for, lower_if, lower_while
from .dot import lower_dot, lower_extent
from .evaluate import Evaluator
from .layout import lower_cat, lower_interleave, lower_join, lower_transpose
from .nests import lower_nest
from .registers import Reg
from .scans import lower_scan
from .serial import lower_atomic, lower_histogram, lower_poll, lower_print

_CONTROL_FLOW = {"for": lower_for, "while": lower_while, "if": lower_if}
_STATEMENTS: dict[str, Callable[[Context, Op], None]] = {
    "dot": lower_dot,
    "extent": lower_extent,
    "scan": lower_scan,
    "transpose": lower_transpose,
    "interleave": lower_interleave,
    "join": lower_join,
    "cat": lower_cat,
    "histogram": lower_histogram,
    **dict.fromkeys(ATOMICS, lower_atomic),
    "atomic_poll": lower_poll,
}
_PARAMETERS = (
    "ptr noalias %arguments, ptr noalias align 64 %scratch, ptr noalias %grid, i32 %x, i32 %y, i32 %z"
)


def lower_program(context: Context, function: Function, symbol: str, checked: bool) -> str:
    program = _Program(context)
    for position, argument in enumerate(function.body.arguments):
        context.scalars[argument] = program.argument(argument, position)
    if checked:
        program.check_state = program.slot(len(function.body.arguments)).load("ptr")
        begin_program(program.check_state)
    with tiles_configured(context):
        program.region(function.body)
    context.code.line("ret i32 0")
    return context.code.module(f"define i32 @{symbol}({_PARAMETERS}) nounwind")


class _Program:
    def __init__(self, context: Context) -> None:
        self.context, self.code, self.storage = context, context.code, context.storage
        self.program_ids = [Reg(self.code, "i32", 0, f"%{axis}") for axis in "xyz"]
        self.check_state = self.code.zero("ptr")
        self.last_use: dict[Value, int] = defaultdict(int)
        for value in list(self.storage.readers):
            home = self.storage.home(value)
            self.last_use[home] = max(self.last_use[home], self.storage.last_use(value))

    def slot(self, position: int) -> Reg:
        return Reg(self.code, "ptr", 0, "%arguments").advanced(8 * position)

    def argument(self, argument: Value, position: int) -> Reg:
        slot = self.slot(position)
        if argument.element.is_float:
            return floats.narrow(slot.load("double"), argument.element, self.context.target)
        return (
            slot.load("ptr") if argument.element.pointee else slot.load("i64").resize(argument.element.name)
        )

    def region(self, region: Region) -> None:
        live: list[Value] = []
        for step in self.context.schedule.steps[region][:-1]:
            if isinstance(step, Nest):
                lower_nest(self.context, step)
            else:
                self.statement(step)
            ops = step.statements if isinstance(step, Nest) else [step]
            live += [value for op in ops for value in op.results if value in self.context.buffers]
            # A scalar op may have been moved in front of a nest, so its position says nothing.
            if isinstance(step, Nest) or step.name not in LAZY | SPECULATABLE:
                live = self.release_finished(live, self.storage.order.end[ops[-1]])

    def release_finished(self, live: list[Value], position: int) -> list[Value]:
        for value in live:
            if self.last_use[value] <= position:
                self.context.arena.release(self.context.buffers[value])
        return [value for value in live if self.last_use[value] > position]

    def statement(self, op: Op) -> None:
        context = self.context
        if op.name in _CONTROL_FLOW:
            _CONTROL_FLOW[op.name](context, op, self.region)
        elif op.name in _STATEMENTS:
            _STATEMENTS[op.name](context, op)
        elif op.name == "print":
            lower_print(context, op, self.program_ids)
        elif op.name in CHECKS:
            lower_check(context, op, self.check_state)
        elif op.name == "store":
            Evaluator(context).store(op, ())
        elif op.name == "assert":
            with self.code.only_if(~context.scalars[op.operands[0]]):
                context.fail(op, op.attributes["message"])
        else:
            context.scalars.update(zip(op.results, self.scalar(op), strict=True))

    def scalar(self, op: Op) -> list[Reg]:
        if op.name == "get_program_id":
            return [self.program_ids[op.attributes["axis"]]]
        if op.name == "get_num_programs":
            return [Reg(self.code, "ptr", 0, "%grid").advanced(4 * op.attributes["axis"]).load("i32")]
        if op.name == "unsplat":
            return [Evaluator(self.context).at(op.operands[0], (0,) * len(op.operands[0].shape))]
        if op.name in LAZY:
            return Evaluator(self.context).compute(op, ())
        raise op.unsupported()
