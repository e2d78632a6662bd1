"""The typed SSA form that the passes work on. opset.py lists the ops, under TTIR's names less the dialect."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..runtime.errors import CompileError

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Element:
    name: str
    bits: int
    pointee: Element | None = None

    @property
    def is_float(self) -> bool:
        return self.name[0] in "fb"

    @property
    def is_integer(self) -> bool:
        return self.name[0] == "i"

    @property
    def is_narrow_float(self) -> bool:
        """Kept as raw bits, and widened to f32 for arithmetic."""
        return self.is_float and self.bits < 32

    @property
    def size(self) -> int:
        return max(1, self.bits // 8)

    def __str__(self) -> str:
        return f"*{self.pointee}" if self.pointee else self.name


I1, I64, F32, F64 = Element("i1", 1), Element("i64", 64), Element("f32", 32), Element("f64", 64)
I8, I16, I32 = Element("i8", 8), Element("i16", 16), Element("i32", 32)
F16, BF16 = Element("f16", 16), Element("bf16", 16)


@dataclass(eq=False)
class Value:
    """A scalar (empty shape) or a block. `op` is None for the argument of a region."""

    element: Element
    shape: Shape = ()
    op: Op | None = None
    name: str = ""

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


class Layout(NamedTuple):
    """How the last two axes of a block lie in its buffer: [columns / panel, rows / group, panel, group]."""

    panel: int = 0  # 0: all the columns.
    group: int = 1

    @classmethod
    def of(cls, block: Value) -> Layout:
        """The op that fills a buffer gives its layout, in attributes of these names."""
        attributes = block.op.attributes if block.op else {}
        return cls(**{name: attributes[name] for name in cls._fields if name in attributes})


@dataclass(eq=False)
class Region:
    """A list of ops whose last is a terminator: `yield`, or `condition` in a while loop."""

    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    @property
    def yielded(self) -> list[Value]:
        return self.ops[-1].operands

    def walk(self) -> Iterator[Op]:
        """Every op in program order, each before those nested in it."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

    def defined(self) -> set[Value]:
        """Its arguments and results, and those of the regions in it."""
        values = set(self.arguments)
        for op in self.walk():
            values.update(op.results, *(region.arguments for region in op.regions))
        return values

    def captured(self) -> list[Value]:
        """The values from outside that it uses."""
        own = self.defined()
        return [operand for op in self.walk() for operand in op.operands if operand not in own]


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Value] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)  # Numbers, text and tuples of them.
    regions: list[Region] = field(default_factory=list)
    location: str = "unknown line"
    results: list[Value] = field(default_factory=list)

    @property
    def result(self) -> Value:
        return self.results[0]

    def add_result(self, element: Element, shape: Shape = ()) -> Value:
        self.results.append(Value(element, shape, self))
        return self.results[-1]

    def unsupported(self, why: str = "has no CPU lowering") -> CompileError:
        return CompileError(f"{self.location}: `{self.name}` {why}")


@dataclass
class Function:
    name: str
    body: Region


def make(
    name: str, operands: Sequence[Value], element: Element, shape: Shape, at: Op, **attributes: Any
) -> Op:
    """A new op with one result, blamed on the source line of `at`."""
    op = Op(name, list(operands), attributes, location=at.location)
    op.add_result(element, shape)
    return op


def replace_uses(region: Region, replacements: dict[Value, Value]) -> None:
    for op in region.walk():
        op.operands = [replacements.get(operand, operand) for operand in op.operands]


def producer(value: Value, *names: str) -> Op | None:
    """The op that defines `value`, if it has one of these names."""
    return value.op if value.op is not None and value.op.name in names else None


def lane_axis(shape: Shape) -> int:
    """The axis that vector lanes run along: the last that is longer than one."""
    return max((axis for axis, size in enumerate(shape) if size > 1), default=len(shape) - 1)
