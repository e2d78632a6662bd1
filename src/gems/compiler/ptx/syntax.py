"""Splits PTX into statements, and names its types."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..ir import BF16, F16, F32, F64, I1, Element


class PtxError(Exception):
    """The assembly cannot be translated. The message says why."""


def integer(bits: int) -> Element:
    return Element(f"i{bits}", bits)


class Type(NamedTuple):
    element: Element
    lanes: int = 1  # How many elements share a register, the first in its low bits.
    is_signed: bool = False

    @property
    def bits(self) -> int:
        return self.element.bits * self.lanes


TYPES = {
    "pred": Type(I1),
    **{f"{kind}{n}": Type(integer(n), is_signed=kind == "s") for kind in "bus" for n in (8, 16, 32, 64)},
    **{str(element): Type(element) for element in (F16, BF16, F32, F64)},
    **{f"{element}x2": Type(element, 2) for element in (F16, BF16, F32)},
    "e4m3x2": Type(Element("f8E4M3FN", 8), 2),
    "e5m2x2": Type(Element("f8E5M2", 8), 2),
}


class Statement(NamedTuple):
    """An instruction, a declaration of registers, or a brace."""

    text: str
    name: str
    suffixes: tuple[str, ...] = ()
    operands: tuple[str, ...] = ()
    guard: str | None = None  # `p` or `!p`.


_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_STATEMENT = re.compile(r"(?:@(?P<guard>\S+) )?(?P<name>\.?\w+)(?P<suffixes>(?: ?\.\w+)*)(?P<operands>.*)")
_OPERAND = re.compile(r"\{[^{}]*\}|[^,]+")


def statements(assembly: str) -> Iterator[Statement]:
    assembly = re.sub(r"\$\{(\d+)(?::\w+)?\}", r"$\1", _COMMENT.sub(" ", assembly))
    for piece in " ".join(assembly.split()).split(";"):
        text = piece.lstrip("{} ")
        yield from (Statement(brace, brace) for brace in piece.removesuffix(text).replace(" ", ""))
        if match := _STATEMENT.fullmatch(text := text.strip()):
            suffixes = tuple(re.findall(r"\w+", match["suffixes"]))
            operands = tuple(_OPERAND.findall(match["operands"].replace(" ", "")))
            yield Statement(text, match["name"], suffixes, operands, match["guard"])
        elif text:
            yield Statement(text, text)
