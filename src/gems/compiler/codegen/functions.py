"""Named maths functions: an instruction, an inline polynomial, SLEEF or libm, in that order."""

from .. import sleef
from ..target import Target
from .builder import Reg, joined, matched
from .maths import INLINE

_INTRINSICS = frozenset(
    {"sqrt", "fabs", "floor", "ceil", "trunc", "rint", "round", "copysign", "fma", "ctpop", "bitreverse"}
)


def call_function(name: str, operands: list[Reg], result: str, target: Target) -> Reg:
    """`name` is the function's fp64 name in C; `result` is the LLVM type of what it returns."""
    first, *rest = operands = matched(*operands)
    if name in _INTRINSICS:
        return first.intrinsic(name, *rest)
    if name in INLINE and first.element == "float":
        return INLINE[name](first)
    if all(operand.element == result for operand in operands):
        lanes = target.vector_bytes * 8 // first.bits
        if symbol := sleef.vector_symbol(name, first.bits, lanes, target):
            return _call_by_vectors(symbol, operands, lanes)
    is_single = any(operand.element == "float" for operand in operands)
    return _call_by_lanes(f"{name}f" if is_single else name, operands, result)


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
