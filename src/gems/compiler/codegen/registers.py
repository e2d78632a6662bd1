"""LLVM's values, with Python's operators on scalars and vectors alike, and the emitter that they write to."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

Operand: TypeAlias = "Reg | int | float"
Section: TypeAlias = "list[str | Section]"

_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "ptr": 64}
_MANGLED = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}


def bits_of(element: str) -> int:
    return _BITS.get(element) or int(element[1:])


def type_of(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


@dataclass(frozen=True, eq=False, slots=True)
class Reg:
    """An LLVM value: a scalar when `lanes` is 0. Ordering operators are signed, or false on NaN."""

    code: Emitter
    element: str
    lanes: int
    name: str
    constant: int | float | None = None

    @property
    def type(self) -> str:
        return type_of(self.element, self.lanes)

    @property
    def bits(self) -> int:
        return bits_of(self.element)

    @property
    def is_float(self) -> bool:
        return self.element in ("half", "float", "double")

    @property
    def mangled(self) -> str:
        return (f"v{self.lanes}" if self.lanes else "") + _MANGLED.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, value: Operand) -> Reg:
        return value if isinstance(value, Reg) else self.code.constant(self.element, value, self.lanes)

    def splat(self, lanes: int) -> Reg:
        if self.lanes == lanes:
            return self
        if self.constant is not None:
            return self.code.constant(self.element, self.constant, lanes)
        return self.code.poison(self.element, lanes).insert(self, 0).shuffle([0] * lanes)

    def binary(self, instruction: str, other: Operand) -> Reg:
        left, right = matched(self, self.like(other))
        return self.code.emit(left.element, left.lanes, f"{instruction} {left}, {right.name}")

    def compare(self, predicate: str, other: Operand) -> Reg:
        left, right = matched(self, self.like(other))
        instruction = "fcmp" if self.is_float else "icmp"
        return self.code.emit("i1", left.lanes, f"{instruction} {predicate} {left}, {right.name}")

    def _arithmetic(self, name: str, other: Operand, neutral: int) -> Reg:
        if self.is_float:
            return self.binary(f"f{name}", other)
        other = self.like(other)
        if other.constant == neutral and other.lanes <= self.lanes:
            return self
        if self.constant is not None and other.constant is not None:
            a, b = self.constant, other.constant
            folded = {"add": a + b, "sub": a - b, "mul": a * b}[name]
            return self.code.constant(self.element, folded, max(self.lanes, other.lanes))
        return self.binary(name, other)

    def __add__(self, other: Operand) -> Reg:
        return self._arithmetic("add", other, 0)

    def __sub__(self, other: Operand) -> Reg:
        return self._arithmetic("sub", other, 0)

    def __mul__(self, other: Operand) -> Reg:
        return self._arithmetic("mul", other, 1)

    def __rsub__(self, other: float) -> Reg:
        return self.like(other) - self

    def __truediv__(self, other: Operand) -> Reg:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Reg:
        return self.like(other) / self

    def __neg__(self) -> Reg:
        return self.code.emit(self.element, self.lanes, f"fneg {self}") if self.is_float else 0 - self

    def __and__(self, other: Operand) -> Reg:
        other = self.like(other)
        for known, rest in ((self, other), (other, self)):
            if self.element == "i1" and known.constant is not None:
                return rest if known.constant else known
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Reg:
        return other if self.constant == 0 and isinstance(other, Reg) else self.binary("or", other)

    def __xor__(self, other: Operand) -> Reg:
        return self.binary("xor", other)

    def __invert__(self) -> Reg:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Reg:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Reg:
        return self.binary("ashr", other)

    def __lt__(self, other: Operand) -> Reg:
        return self.compare("olt" if self.is_float else "slt", other)

    def __le__(self, other: Operand) -> Reg:
        return self.compare("ole" if self.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Reg:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Reg:
        return self.compare("oge" if self.is_float else "sge", other)

    def equals(self, other: Operand) -> Reg:
        return self.compare("oeq" if self.is_float else "eq", other)

    def is_nan(self) -> Reg:
        return self.compare("uno", self)

    def select(self, chosen: Operand, otherwise: Operand) -> Reg:
        """At least one of the two must be a `Reg`."""
        model = chosen if isinstance(chosen, Reg) else otherwise
        assert isinstance(model, Reg)
        if self.constant is not None:
            return model.like(chosen if self.constant else otherwise)
        condition, yes, no = matched(self, model.like(chosen), model.like(otherwise))
        return self.code.emit(yes.element, yes.lanes, f"select {condition}, {yes}, {no}")

    def cast(self, instruction: str, element: str) -> Reg:
        if element == self.element:
            return self
        return self.code.emit(element, self.lanes, f"{instruction} {self} to {type_of(element, self.lanes)}")

    def bitcast(self, element: str) -> Reg:
        return self.cast("bitcast", element)

    def reinterpret(self, element: str) -> Reg:
        """A vector's bits, as more or fewer lanes of another type."""
        lanes = self.lanes * self.bits // bits_of(element)
        return self.code.emit(element, lanes, f"bitcast {self} to {type_of(element, lanes)}")

    def resize(self, element: str, signed: bool = True) -> Reg:
        if signed and self.constant is not None and self.element != "i1":
            return self.code.constant(element, self.constant, self.lanes)
        widening = "sext" if signed else "zext"
        return self.cast("trunc" if bits_of(element) < self.bits else widening, element)

    def freeze(self) -> Reg:
        return self.code.emit(self.element, self.lanes, f"freeze {self}")

    def intrinsic(self, name: str, *others: Operand) -> Reg:
        operands = matched(self, *map(self.like, others))
        return self.code.call(f"llvm.{name}.{operands[0].mangled}", operands, self.element, operands[0].lanes)

    def multiply_add(self, factor: Operand, addend: Operand) -> Reg:
        """Fused where the CPU can."""
        return self.intrinsic("fmuladd", factor, addend)

    def any(self) -> Reg:
        return ~self._packed().equals(0) if self.lanes else self

    def all(self) -> Reg:
        return self._packed().equals(-1) if self.lanes else self

    def _packed(self) -> Reg:
        return self.code.emit(f"i{self.lanes}", 0, f"bitcast {self} to i{self.lanes}")

    def shuffle(self, picks: Sequence[int], second: Reg | None = None) -> Reg:
        second = second or self.code.poison(self.element, self.lanes)
        mask = self.code.vector("i32", picks)
        return self.code.emit(self.element, len(picks), f"shufflevector {self}, {second}, {mask}")

    def pieces(self, lanes: int) -> list[Reg]:
        if self.lanes <= lanes:
            return [self]
        return [self.shuffle(range(start, start + lanes)) for start in range(0, self.lanes, lanes)]

    def extract(self, lane: int) -> Reg:
        return self.code.emit(self.element, 0, f"extractelement {self}, i32 {lane}") if self.lanes else self

    def insert(self, scalar: Reg, lane: int) -> Reg:
        return self.code.emit(self.element, self.lanes, f"insertelement {self}, {scalar}, i32 {lane}")

    def advanced(self, distance: Reg | int) -> Reg:
        """This pointer moved by a number of bytes."""
        distance = distance if isinstance(distance, Reg) else self.code.constant("i64", distance)
        if distance.constant == 0:
            return self
        lanes = max(self.lanes, distance.lanes)
        return self.code.emit("ptr", lanes, f"getelementptr i8, {self}, {distance}")

    def load(self, element: str, lanes: int = 0, qualifier: str = "") -> Reg:
        text = f"load {qualifier} {type_of(element, lanes)}, {self}, align {_alignment(element)}"
        return self.code.emit(element, lanes, text)

    def store(self, value: Reg) -> None:
        self.code.line(f"store {value}, {self}, align {_alignment(value.element)}")


class Emitter:
    """Appends instructions, as text, to the current section of one function."""

    def __init__(self) -> None:
        self.entry: Section = []
        self.body: Section = [self.entry]
        self.current = self.body
        self.globals: dict[str, str] = {}
        self.imports: set[str] = set()
        self._serial = itertools.count()

    def line(self, text: str) -> None:
        self.current.append(text)

    def emit(self, element: str, lanes: int, instruction: str) -> Reg:
        name = f"%v{next(self._serial)}"
        self.current.append(f"{name} = {instruction}")
        return Reg(self, element, lanes, name)

    def constant(self, element: str, value: float, lanes: int = 0) -> Reg:
        if element in ("float", "double"):
            value = float(value)
            if element == "float" and math.isfinite(value):
                (value,) = struct.unpack("f", struct.pack("f", value))
            text = f"0x{struct.pack('>d', value).hex()}"
        elif element == "i1":
            value = int(value) & 1
            text = ("false", "true")[value]
        else:
            half = 1 << (bits_of(element) - 1)
            value = (int(value) + half) % (2 * half) - half
            text = str(value)
        return Reg(self, element, lanes, f"splat ({element} {text})" if lanes else text, value)

    def integer(self, value: int) -> Reg:
        return self.constant("i64", value)

    def vector(self, element: str, values: Sequence[int]) -> Reg:
        return Reg(self, element, len(values), f"<{', '.join(f'{element} {v}' for v in values)}>")

    def poison(self, element: str, lanes: int) -> Reg:
        return Reg(self, element, lanes, "poison")

    def zero(self, element: str) -> Reg:
        return Reg(self, "ptr", 0, "null") if element == "ptr" else self.constant(element, 0)

    def string(self, text: str) -> Reg:
        name, data = f"@text{next(self._serial)}", text.encode() + b"\0"
        escaped = "".join(f"\\{byte:02X}" for byte in data)
        self.globals[name] = f'{name} = private constant [{len(data)} x i8] c"{escaped}"'
        return Reg(self, "ptr", 0, name)

    def stack(self, type_: str) -> Reg:
        with self.within(self.entry):
            return self.emit("ptr", 0, f"alloca {type_}")

    def call(
        self,
        function: str,
        arguments: Sequence[Reg],
        element: str = "void",
        lanes: int = 0,
        signature: str = "",
    ) -> Reg:
        """`signature` spells out the parameters of a variadic function."""
        returned = type_of(element, lanes)
        parameters = signature or ", ".join(argument.type for argument in arguments)
        self.globals[function] = f"declare {returned} @{function}({parameters})"
        if not function.startswith("llvm."):
            self.imports.add(function)
        text = f"call {returned} ({parameters}) @{function}({', '.join(map(str, arguments))})"
        if element != "void":
            return self.emit(element, lanes, text)
        self.line(text)
        return self.poison("void", 0)

    def reserve(self) -> Section:
        """A place in the code, to be filled later through `within`."""
        section: Section = []
        self.current.append(section)
        return section

    @contextmanager
    def within(self, section: Section) -> Iterator[None]:
        outer, self.current = self.current, section
        try:
            yield
        finally:
            self.current = outer


def _alignment(element: str) -> int:
    return max(1, bits_of(element) // 8)


def matched(*values: Reg) -> list[Reg]:
    """The values, with the scalars among them splatted to the width of the vectors."""
    lanes = max(value.lanes for value in values)
    return [value.splat(lanes) for value in values]


def joined(pieces: list[Reg]) -> Reg:
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [low.shuffle(range(2 * low.lanes), high) for low, high in pairs]
    return pieces[0]


def interleaved(vectors: list[Reg], run: int = 1) -> Reg:
    """`run` lanes of each vector in turn."""
    lanes, whole = vectors[0].lanes, joined(vectors)
    starts = (first + k * lanes for first in range(0, lanes, run) for k in range(len(vectors)))
    return whole.shuffle([start + lane for start in starts for lane in range(run)])
