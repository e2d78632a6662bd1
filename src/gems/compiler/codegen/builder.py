"""Writes LLVM IR as text: instructions, branches and loops.

llvmlite's own builder is not used: it knows little of vectors, and would take longer than LLVM.
Values that cross a branch go through `Slot`s, which LLVM turns back into registers.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from .registers import Reg, bits_of, type_of

Section: TypeAlias = "list[str | Section]"


class Slot:
    """A mutable variable."""

    def __init__(self, code: Builder, element: str, lanes: int = 0) -> None:
        self.element, self.lanes = element, lanes
        self.address = code.stack(type_of(element, lanes))

    @classmethod
    def holding(cls, value: Reg) -> Slot:
        slot = cls(value.code, value.element, value.lanes)
        slot.set(value)
        return slot

    def get(self) -> Reg:
        return self.address.load(self.element, self.lanes)

    def set(self, value: Reg) -> None:
        self.address.store(value.splat(self.lanes))


class Builder:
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

    def branch(self, condition: Reg) -> tuple[Section, Section]:
        """The two arms of an `if`."""
        yes, no, end = self._labels()
        arms: tuple[Section, Section] = ([], [])
        self.line(f"br {condition}, label %{yes}, label %{no}")
        self.current += [
            f"{yes}:",
            arms[0],
            f"br label %{end}",
            f"{no}:",
            arms[1],
            f"br label %{end}",
            f"{end}:",
        ]
        return arms

    @contextmanager
    def only_if(self, condition: Reg) -> Iterator[None]:
        with self.within(self.branch(condition)[0]):
            yield

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop; yields the label that `leave_unless` takes."""
        top, end, _ = self._labels()
        self.current += [f"br label %{top}", f"{top}:"]
        yield end
        self.current += [f"br label %{top}", f"{end}:"]

    def leave_unless(self, condition: Reg, end: str) -> None:
        onward = self._labels()[0]
        self.current += [f"br {condition}, label %{onward}, label %{end}", f"{onward}:"]

    @contextmanager
    def counting(self, start: Reg | int, stop: Reg | int, step: int = 1) -> Iterator[Reg]:
        """A loop that runs at least once, with `stop - start` a multiple of `step`."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start == step:
            yield self.integer(start)
            return
        counter = Slot.holding(self.integer(0).like(start))
        with self.forever() as end:
            index = counter.get()
            yield index
            counter.set(following := index.binary("add nsw", step))
            self.leave_unless(following < stop, end)

    def return_(self, status: int) -> None:
        self.current += [f"ret i32 {status}", f"{self._labels()[0]}:"]

    def _labels(self) -> tuple[str, str, str]:
        serial = next(self._serial)
        return f"a{serial}", f"b{serial}", f"c{serial}"

    def module(self, definition: str) -> str:
        return "\n".join([*self.globals.values(), f"{definition} {{", *_flatten(self.body), "}\n"])


def _flatten(section: Section) -> Iterator[str]:
    for item in section:
        if isinstance(item, str):
            yield item
        else:
            yield from _flatten(item)
