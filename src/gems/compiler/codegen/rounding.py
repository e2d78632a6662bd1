"""Arithmetic and conversions in each of IEEE's rounding modes, named as in `add_rz` or `fptosi_ru`."""

import operator
from collections.abc import Callable

from .builder import Builder
from .registers import Reg, bits_of, type_of

# The argument of `llvm.set.rounding`, and the intrinsic that rounds to an integer likewise.
MODES = {"rz": (0, "trunc"), "rn": (1, "rint"), "ru": (2, "ceil"), "rd": (3, "floor")}

_ARITHMETIC: dict[str, Callable[..., Reg]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda x: 1.0 / x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "fma": lambda x, y, z: x.intrinsic("fma", y, z),
}
OPERATIONS = {*_ARITHMETIC, "fptrunc", "fptosi", "fptoui", "sitofp", "uitofp"}


def rounded(operation: str, mode: str, operands: list[Reg], result: str) -> Reg:
    x = operands[0]
    if operation in ("fptosi", "fptoui"):
        return _to_integer(operation, x.intrinsic(MODES[mode][1]), result)
    if mode == "rn":
        return _apply(operation, operands, result)
    symbol = f"@gems.{operation}.{mode}.{x.mangled}.{result}"
    x.code.globals[symbol] = _define(symbol, operation, mode, operands, result)
    arguments = ", ".join(map(str, operands))
    value = x.code.emit(result, x.lanes, f"call {type_of(result, x.lanes)} {symbol}({arguments})")
    # x86 converts unsigned integers by a subtraction, which makes -0 of 0 when rounding down.
    return value.intrinsic("fabs") if operation == "uitofp" else value


def _apply(operation: str, operands: list[Reg], result: str) -> Reg:
    return (
        _ARITHMETIC[operation](*operands) if operation in _ARITHMETIC else operands[0].cast(operation, result)
    )


def _to_integer(operation: str, whole: Reg, result: str) -> Reg:
    """Saturates. NaN gives what NVIDIA's GPUs give: 0 from fp32 to 32 bits, else the top bit alone."""
    returned = f"v{whole.lanes}{result}" if whole.lanes else result
    value = whole.code.call(f"llvm.{operation}.sat.{returned}.{whole.mangled}", [whole], result, whole.lanes)
    bits = bits_of(result)
    return value if bits == whole.bits == 32 else whole.is_nan().select(1 << (bits - 1), value)


def _define(symbol: str, operation: str, mode: str, operands: list[Reg], result: str) -> str:
    """A function that switches the CPU's rounding mode around one operation.

    LLVM moves arithmetic freely across such a switch. Volatile accesses hold this operation inside,
    and `noinline` keeps every other outside.
    """
    code = Builder()
    parameters = [Reg(code, x.element, x.lanes, f"%operand{k}") for k, x in enumerate(operands)]

    def across_switch(values: list[Reg], to: str) -> list[Reg]:
        places = [code.stack(value.type) for value in values]
        for value, place in zip(values, places, strict=True):
            code.line(f"store volatile {value}, {place}")
        code.call("llvm.set.rounding", [code.constant("i32", MODES[to][0])])
        return [p.load(v.element, v.lanes, "volatile") for v, p in zip(values, places, strict=True)]

    (value,) = across_switch([_apply(operation, across_switch(parameters, mode), result)], "rn")
    code.line(f"ret {value}")
    operands[0].code.globals.update(code.globals)
    code.globals.clear()
    return code.module(f"define internal {value.type} {symbol}({', '.join(map(str, parameters))}) noinline")
