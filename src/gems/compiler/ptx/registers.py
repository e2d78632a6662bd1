"""PTX's registers, each as the block of the values that it holds in all lanes."""

import re
import struct
from collections import ChainMap
from dataclasses import dataclass

from ..ir import F32, F64, I1, Element, Op, Shape, Value
from ..op_builder import OpBuilder
from .syntax import PtxError, integer

_INTEGER = re.compile(r"(-?)(0[xX][0-9a-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d*)U?")
_FLOAT_BITS = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")
_DECIMAL = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


class BitBuilder(OpBuilder):
    """Treats values as the untyped bits that a register holds."""

    def resize(self, x: Value, bits: int, is_signed: bool = False) -> Value:
        x = self.cast("ptr_to_int" if x.element.pointee else "bitcast", x, integer(x.element.bits))
        return self.cast(
            "trunci" if bits < x.element.bits else "extsi" if is_signed else "extui", x, integer(bits)
        )

    def reinterpret(self, x: Value, element: Element) -> Value:
        if x.element == element:
            return x
        return self.cast(
            "int_to_ptr" if element.pointee else "bitcast", self.resize(x, element.bits), element
        )

    def pack(self, parts: list[Value]) -> Value:
        """The first goes into the low bits."""
        whole, width = parts[0], parts[0].element.bits
        if (bits := width * len(parts)) > 64:
            raise PtxError("needs a register of more than 64 bits")
        for k, part in enumerate(parts[1:], 1):
            whole = self.apply(
                "ori", self.resize(whole, bits), self.apply("shli", self.resize(part, bits), k * width)
            )
        return whole

    def unpack(self, whole: Value, element: Element, count: int) -> list[Value]:
        if count == 1:
            return [self.reinterpret(whole, element)]
        whole = self.resize(whole, element.bits * count)
        return [self.reinterpret(self.apply("shrui", whole, k * element.bits), element) for k in range(count)]

    def call(self, symbol: str, operands: list[Value], element: Element) -> Value:
        """One of codegen/functions.py."""
        return self.emit("extern_elementwise", operands, element, operands[0].shape, symbol=symbol, pure=True)


@dataclass
class _Register:
    bits: int
    value: Value | None = None


class Registers:
    def __init__(self, at: Op, ops: list[Op], shape: Shape) -> None:
        self.code, self.shape = BitBuilder(at, ops), shape
        self.scopes: ChainMap[str, _Register] = ChainMap()

    def enter_scope(self) -> None:
        self.scopes = self.scopes.new_child()

    def leave_scope(self) -> None:
        if len(self.scopes.maps) == 1:
            raise PtxError("closes no brace")
        self.scopes = self.scopes.parents

    def declare(self, name: str, bits: int) -> None:
        """`r<2>` stands for `r0` and `r1`."""
        many = re.fullmatch(r"(.*)<(\d{1,3})>", name)
        for each in [f"{many[1]}{k}" for k in range(int(many[2]))] if many else [name]:
            self.scopes[each] = _Register(bits)

    def read(self, operand: str, element: Element) -> Value:
        """A register, a number, `!predicate` or a vector `{a,b}`."""
        code = self.code
        if operand.startswith("{"):
            names, part = _vector(operand, element.bits)
            return code.reinterpret(code.pack([self.read(name, part) for name in names]), element)
        if operand.startswith("!") and element == I1:
            return code.apply("xori", self.read(operand[1:], I1), 1)
        if (number := self._number(operand, element)) is not None:
            return number
        return code.reinterpret(self.value_of(operand), element)

    def value_of(self, name: str) -> Value:
        if (value := self._named(name).value) is None:
            raise PtxError(f"needs `{name}`, which has no value")
        return value

    def write(self, operand: str, value: Value, is_signed: bool = False, guard: Value | None = None) -> None:
        """A value that is narrower than its register is extended. `_` discards it."""
        code = self.code
        if operand.startswith("{"):
            names, part = _vector(operand, value.element.bits)
            for name, piece in zip(names, code.unpack(value, part, len(names)), strict=True):
                self.write(name, piece, guard=guard)
        elif operand != "_":
            register = self._named(operand)
            if value.element.bits != register.bits:
                value = code.resize(value, register.bits, is_signed)
            if guard and register.value:
                value = code.select(guard, value, code.reinterpret(register.value, value.element))
            register.value = value

    def _named(self, name: str) -> _Register:
        if name not in self.scopes:
            raise PtxError(f"names `{name}`, which is neither an operand nor a declared register")
        return self.scopes[name]

    def _number(self, text: str, element: Element) -> Value | None:
        code = self.code
        if match := _FLOAT_BITS.fullmatch(text):
            written, bits = (F32 if match[1] else F64), bytes.fromhex(text[2:])
            if element.is_float and element != written:
                return self._float(struct.unpack(">f" if match[1] else ">d", bits)[0], element)
            pattern = code.constant(integer(written.bits), self.shape, int.from_bytes(bits, "big"))
            return code.reinterpret(pattern, element)
        if (whole := integer_literal(text)) is not None and not element.is_float:
            return code.constant(element, self.shape, whole)
        if element.is_float and _DECIMAL.fullmatch(text):
            return self._float(float(text), element)
        return None

    def _float(self, number: float, element: Element) -> Value:
        return self.code.cast("truncf", self.code.constant(F64, self.shape, number), element)


def integer_literal(text: str) -> int | None:
    if (match := _INTEGER.fullmatch(text)) is None:
        return None
    is_octal = match[2][0] == "0" and match[2].isdigit()
    return int(match[1] + match[2], 8 if is_octal else 0)


def _vector(operand: str, bits: int) -> tuple[list[str], Element]:
    names = operand.strip("{}").split(",")
    if len(names) not in (1, 2, 4) or bits < 8 * len(names):
        raise PtxError(f"cannot divide {bits} bits among `{operand}`")
    return names, integer(bits // len(names))
