"""Writes the LLVM IR of native functions. Every value is an `i64` or a `double`; addresses are integers."""

import itertools
import struct
import typing
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from .intrinsics import externs
from .memory import Scalar, scalar_of, size_of

Function = Callable[..., Any]


class Value(NamedTuple):
    text: str  # A register or a literal.
    type: Any  # int, float, a struct or a pointer.

    @property
    def llvm(self) -> str:
        return "double" if self.type is float else "i64"

    def __str__(self) -> str:
        return f"{self.llvm} {self.text}"


class Location(NamedTuple):
    """A variable, a field or an element."""

    pointer: str
    type: Any


class Signature(NamedTuple):
    parameters: dict[str, Any]
    result: Any  # None for a function that returns nothing.

    @property
    def llvm_result(self) -> str:
        return "void" if self.result is None else scalar_of(self.result).llvm


@cache
def signature_of(function: Function) -> Signature:
    parameters = typing.get_type_hints(function, include_extras=True)
    result = parameters.pop("return")
    return Signature(parameters, None if result is type(None) else result)


def literal(number: int | float) -> Value:
    if isinstance(number, float):
        return Value(f"0x{struct.pack('>d', number).hex()}", float)
    return Value(str((int(number) + 2**63) % 2**64 - 2**63), int)


def value_type(annotation: Any) -> Any:
    """What a value that is stored as `annotation` is in a register."""
    if annotation is bool or typing.get_origin(annotation) is typing.Annotated:
        return float if scalar_of(annotation).is_float else int
    return annotation


class Module:
    """The globals of one program, and the functions that are yet to be translated."""

    def __init__(self) -> None:
        self.globals: dict[str, str] = {}
        self.imports: set[str] = set()
        self.functions: list[Function] = []

    def function(self, function: Function) -> str:
        if function in externs:
            return self.imported(symbol_of(function))
        if function not in self.functions:
            self.functions.append(function)
        return f"@{symbol_of(function)}"

    def imported(self, symbol: str) -> str:
        # With opaque pointers a call states its own types, so the declaration needs none.
        self.globals[symbol] = f"declare i32 @{symbol}(...)"
        self.imports.add(symbol)
        return f"@{symbol}"

    def static(self, struct: type) -> str:
        name = symbol_of(struct)
        self.globals[name] = f"@{name} = global [{size_of(struct)} x i8] zeroinitializer, align 64"
        return f"@{name}"


def symbol_of(definition: Any) -> str:
    if definition in externs:
        return externs[definition].symbol or ""
    return f"{definition.__module__}.{definition.__name__}"


class Emitter:
    """The instructions of one function."""

    def __init__(self) -> None:
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.landing_pad: str | None = None  # Where a C++ exception goes, inside a `try`.
        self._serial = itertools.count()

    def emit(self, instruction: str) -> str:
        name = f"%v{next(self._serial)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def new_label(self) -> str:
        return f"b{next(self._serial)}"

    def start(self, label: str) -> None:
        if self.lines[-1].endswith(":"):  # The block after a `leave`.
            self.lines.pop()
        self.lines.append(f"{label}:")

    def leave(self, terminator: str) -> None:
        """Ends the block. What follows it is unreachable until the next `start`."""
        self.lines += [terminator, f"{self.new_label()}:"]

    def enter(self, label: str) -> None:
        """Falls through into a new block."""
        self.lines += [f"br label %{label}", f"{label}:"]

    def branch(self, condition: Value, if_true: str, if_false: str) -> None:
        self.lines.append(f"br i1 {self.truth(condition)}, label %{if_true}, label %{if_false}")

    def truth(self, value: Value) -> str:
        return self.emit(f"fcmp une {value}, 0.0" if value.type is float else f"icmp ne {value}, 0")

    def flag(self, truth: str) -> Value:
        return Value(self.emit(f"zext i1 {truth} to i64"), int)

    def allocate(self, llvm_type: str) -> str:
        """In the entry block, where LLVM can turn it into a register."""
        name = f"%v{next(self._serial)}"
        self.allocations.append(f"{name} = alloca {llvm_type}")
        return name

    def variable(self, value_type: Any) -> Location:
        return Location(self.allocate(scalar_of(value_type).llvm), value_type)

    def pointer(self, address: Value) -> str:
        return self.emit(f"inttoptr {address} to ptr")

    def address(self, pointer: str, as_type: Any = int) -> Value:
        return Value(self.emit(f"ptrtoint ptr {pointer} to i64"), as_type)

    def widen(self, register: str, annotation: Any) -> Value:
        scalar, value = scalar_of(annotation), Value(register, value_type(annotation))
        if not scalar.widening:
            return value
        return Value(self.emit(f"{scalar.widening} {scalar.llvm} {register} to {value.llvm}"), value.type)

    def narrow(self, value: Value, scalar: Scalar) -> str:
        """With its LLVM type in front."""
        if scalar.is_float != (value.type is float):
            raise TypeError("an int and a float do not mix")
        if not scalar.widening:
            return str(value)
        truncation = "fptrunc" if scalar.is_float else "trunc"
        return f"{scalar.llvm} {self.emit(f'{truncation} {value} to {scalar.llvm}')}"

    def load(self, source: Location) -> Value:
        return self.widen(self.emit(f"load {scalar_of(source.type).llvm}, ptr {source.pointer}"), source.type)

    def store(self, target: Location, value: Value) -> None:
        require_type(value, target.type)
        self.lines.append(f"store {self.narrow(value, scalar_of(target.type))}, ptr {target.pointer}")

    def call(self, callee: str, prototype: Function, arguments: Sequence[Value]) -> Value:
        signature, operands = signature_of(prototype), []
        for value, annotation in zip(arguments, signature.parameters.values(), strict=True):
            require_type(value, annotation)
            # A narrow integer is passed in a whole register, so it is extended as any caller would.
            scalar = scalar_of(annotation)
            operands.append(self.narrow(value, scalar) if scalar.is_float else str(value))
        if prototype in externs and externs[prototype].returns_object:
            operands[0] = f"ptr sret(i64) {self.pointer(arguments[0])}"
        instruction = f"call {signature.llvm_result} {callee}({', '.join(operands)})"
        if self.landing_pad:
            following = self.new_label()
            instruction = f"invoke{instruction[4:]} to label %{following} unwind label %{self.landing_pad}"
        if signature.result is None:
            self.lines.append(instruction)
        else:
            register = self.emit(instruction)
        if self.landing_pad:
            self.start(following)
        return literal(0) if signature.result is None else self.widen(register, signature.result)


def require_type(value: Value, annotation: Any) -> None:
    wanted = value_type(annotation)
    is_base = isinstance(value.type, type) and isinstance(wanted, type) and issubclass(value.type, wanted)
    if value.type != wanted and not is_base:
        raise TypeError(f"expected {wanted}, not {value.type}")
