"""Named maths functions: an instruction, an inline polynomial, SLEEF or libm, in that order."""

from collections.abc import Callable

from ...runtime.target import Target
from .. import sleef
from . import maths, rounding
from .builder import Builder, Slot
from .byte_dot import dp4a
from .registers import Reg, joined, matched

_INTRINSICS = frozenset({"sqrt", "fabs", "floor", "ceil", "trunc", "rint", "round", "copysign", "fma"})


def call_function(code: Builder, name: str, operands: list[Reg], result: str, target: Target) -> Reg:
    """`name` is the function's fp64 name in C; `result` is the LLVM type of what it returns."""
    first, *rest = operands = matched(*operands)
    operation, _, mode = name.rpartition("_")
    if mode in rounding.MODES and operation in rounding.OPERATIONS:
        return rounding.rounded(operation, mode, operands, result)
    if name in _INTRINSICS:
        return first.intrinsic(name, *rest)
    if name in ("ctpop", "bitreverse"):
        return first.intrinsic(name).resize(result)
    if name == "dp4a":
        return dp4a(first, rest[0], rest[1], target)
    if name == "ctlz":
        arguments = [first, first.code.constant("i1", False)]  # Zero is a valid operand.
        count = first.code.call(f"llvm.ctlz.{first.mangled}", arguments, first.element, first.lanes)
        return count.resize(result)
    if name in maths.INLINE and first.element == "float":
        return maths.INLINE[name](first)
    if name in maths.MOSTLY_INLINE and first.element == "float":
        return _unless(
            code,
            *maths.MOSTLY_INLINE[name](*operands),
            lambda: _call_library(code, name, operands, result, target),
        )
    return _call_library(code, name, operands, result, target)


def _unless(code: Builder, usual: Reg, is_unusual: Reg, compute_unusual: Callable[[], Reg]) -> Reg:
    """The slow way runs only for a vector with a lane that needs it."""
    result = Slot.holding(usual)
    with code.only_if(is_unusual.any()):
        result.set(is_unusual.select(compute_unusual(), usual))
    return result.get()


def _call_library(code: Builder, name: str, operands: list[Reg], result: str, target: Target) -> Reg:
    first = operands[0]
    is_single = any(operand.element == "float" for operand in operands)

    def by_libm() -> Reg:
        return _call_by_lanes(f"{name}f" if is_single else name, operands, result)

    if any(operand.element != result for operand in operands) or not first.is_float:
        return by_libm()
    lanes = target.vector_bytes * 8 // first.bits
    if not (symbol := sleef.vector_symbol(name, first.bits, lanes, target)):
        return by_libm()
    value = _call_by_vectors(symbol, operands, lanes)
    if limit := sleef.limit(name, first.bits):
        return _unless(code, value, first.intrinsic("fabs") > limit, by_libm)
    return value


def _call_by_vectors(symbol: str, operands: list[Reg], lanes: int) -> Reg:
    """Scalars go through the vector function too, so that a result never depends on its position."""
    first = operands[0]
    if first.lanes < lanes:
        repeat = [lane % max(first.lanes, 1) for lane in range(lanes)]
        padded = [x.shuffle(repeat) if x.lanes else x.splat(lanes) for x in operands]
        result = first.code.call(symbol, padded, first.element, lanes)
        return result.shuffle(range(first.lanes)) if first.lanes else result.extract(0)
    columns = zip(*(operand.pieces(lanes) for operand in operands), strict=True)
    return joined([first.code.call(symbol, column, first.element, lanes) for column in columns])


def _call_by_lanes(symbol: str, operands: list[Reg], element: str) -> Reg:
    code, lanes = operands[0].code, operands[0].lanes
    if not lanes:
        return code.call(symbol, operands, element)
    result = code.poison(element, lanes)
    for lane in range(lanes):
        result = result.insert(code.call(symbol, [x.extract(lane) for x in operands], element), lane)
    return result
