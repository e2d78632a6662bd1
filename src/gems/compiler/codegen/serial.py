"""The statements that take one element at a time: atomics, histogram and print."""

import time

from ..ir import Op, Value
from ..opset import RELAXED, mask_of, operand_named
from . import floats
from .builder import Builder
from .context import Context
from .evaluate import Evaluator
from .indexing import each_position
from .registers import Reg

_UPDATES = dict(enumerate("and or xor add fadd max min umax umin xchg".split(), 1))


def lower_atomic(context: Context, op: Op) -> None:
    code = context.code
    with each_position(code, op.operands[0].shape) as position:
        element = Evaluator(context)
        pointer, *operands = (element.at(operand, tuple(position)) for operand in op.operands)
        if mask_of(op):
            pointer = operands.pop().select(pointer, context.memory.dummy)
        old = _atomic(context, op, pointer, operands)
        if op.results and op.result.shape:
            context.buffer(op.result).write(position, old)
        elif op.results:
            context.scalars[op.result] = old


def lower_poll(context: Context, op: Op) -> None:
    """Waits for one element after another. Each is read at least once, and all share the timeout."""
    code, timeout = context.code, operand_named(op, "timeout")
    began = _nanoseconds(code) if timeout else None
    with each_position(code, op.result.shape) as position:
        element = Evaluator(context)
        pointer, expected = (element.at(operand, tuple(position)) for operand in op.operands[:2])
        with code.forever() as end:
            has_arrived = _atomic(context, op, pointer, []).equals(expected)
            code.leave_unless(~has_arrived, end)
            if timeout and began:
                code.leave_unless((_nanoseconds(code) - began).compare("ult", context.scalars[timeout]), end)
            code.call("sched_yield", [], "i32")  # The thread that is awaited may need this core.
        if op.result.shape:
            context.buffer(op.result).write(position, has_arrived)
        else:
            context.scalars[op.result] = has_arrived


def _nanoseconds(code: Builder) -> Reg:
    timespec = code.stack("{i64, i64}")
    code.call("clock_gettime", [code.constant("i32", time.CLOCK_MONOTONIC), timespec], "i32")
    return timespec.load("i64") * 10**9 + timespec.advanced(8).load("i64")


def _atomic(context: Context, op: Op, pointer: Reg, operands: list[Reg]) -> Reg:
    code, element = context.code, op.operands[0].element.pointee
    assert element is not None
    ordering = "monotonic" if op.attributes.get("sem") == RELAXED else "seq_cst"
    held, bits = floats.register_type(element), f"i{element.bits}"

    def fetch() -> Reg:
        return code.emit(held, 0, f"load atomic {held}, {pointer} {ordering}, align {element.size}")

    def swap(expected: Reg, new: Reg) -> Reg:
        pair = code.emit(
            f"{{{bits}, i1}}",
            0,
            f"cmpxchg {pointer}, {expected.bitcast(bits)}, {new.bitcast(bits)} {ordering} {ordering}",
        )
        return code.emit(bits, 0, f"extractvalue {pair}, 0").bitcast(held)

    if op.name in ("atomic_load", "atomic_poll"):
        return fetch()
    if op.name == "atomic_cas":
        return swap(*operands)
    update = "xchg" if op.name == "atomic_store" else _UPDATES[op.attributes["atomic_rmw_op"]]
    if update != "fadd" or not element.is_narrow_float:
        return code.emit(held, 0, f"atomicrmw {update} {pointer}, {operands[0]} {ordering}")
    with code.forever() as end:
        old = fetch()
        x, y = (floats.widen(each, element, context.target) for each in (old, operands[0]))
        code.leave_unless(~swap(old, floats.narrow(x + y, element, context.target)).equals(old), end)
    return old


def lower_histogram(context: Context, op: Op) -> None:
    code, bins = context.code, context.buffer(op.result)
    with each_position(code, bins.shape) as position:
        bins.write(position, code.zero(bins.stored_type))
    with each_position(code, op.operands[0].shape) as position:
        element = Evaluator(context)
        value, *mask = (element.at(operand, tuple(position)) for operand in op.operands)
        bin_ = value.resize("i64")
        with code.only_if(bin_.compare("ult", bins.shape[0]) & (mask[0] if mask else 1)):
            bins.write([bin_], bins.read([bin_]) + 1)


def lower_print(context: Context, op: Op, program_ids: list[Reg]) -> None:
    """One line for each element, in the form that Triton prints on a GPU."""
    code, prefix = context.code, op.attributes["prefix"]

    def print_line(template: str, *values: Reg) -> None:
        arguments = [
            code.constant("i32", 1),
            code.string(f"pid (%d, %d, %d){template}\n"),
            *program_ids,
            *values,
        ]
        code.call("dprintf", arguments, "i32", signature="i32, ptr, ...")

    if not op.operands:
        print_line("%s", code.string(prefix))
    for k, operand in enumerate(op.operands):
        label = f"{prefix}(operand {k}) " if len(op.operands) > 1 else prefix
        with each_position(code, operand.shape) as position:
            value = Evaluator(context).at(operand, tuple(position))
            form, shown = _printable(
                context, operand, value, op.attributes["hex"], op.attributes["isSigned"][k]
            )
            print_line(
                f" idx ({', '.join(['%ld'] * len(position))})%s{form}", *position, code.string(label), shown
            )


def _printable(
    context: Context, operand: Value, value: Reg, as_hex: bool, is_signed: bool
) -> tuple[str, Reg]:
    if operand.element.pointee:
        return "%p", value
    if as_hex:
        bits = value.bitcast(f"i{value.bits}").resize("i64", signed=False)
        return f"0x%0{2 * operand.element.size}lx", bits
    if operand.element.is_float:
        return "%f", floats.widen(value, operand.element, context.target).cast("fpext", "double")
    return "%ld" if is_signed else "%lu", value.resize("i64", bool(is_signed) and value.bits > 1)
