"""Reads TTIR in MLIR's generic syntax, where every op has the same grammar, one op to a line."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ..runtime.errors import CompileError
from .ir import Element, Op, Region, Shape, Value

_STRING = r'"(?:[^"\\]|\\.)*"'
_OP = re.compile(r'(?:(?P<results>%[^=]*) = )?"(?P<name>[\w.]+)"\((?P<operands>[^)]*)\)(?P<rest>.*)')
_TYPES = r'(?:[^"]|(?<=, )"\w+"(?=>))*?'  # Their only strings are address spaces: `!tt.ptr<f32, "constant">`.
_SIGNATURE = re.compile(rf"(?P<attributes>.*) : \({_TYPES}\) -> (?P<types>{_TYPES})(?: loc\((?P<loc>.*)\))?")
_LABEL = re.compile(r"(\^\w+)(?:\((.*)\))?:(?:\s*//.*)?")
_TOKEN = re.compile(rf"{_STRING}|->|[^\s]|\s+")
_ELEMENT = re.compile(r"[su]?i(\d+)|b?f(\d+)\w*")
# Of regions, and of locations that refer to others. Malformed text gets an error, and overflows no stack.
_MAX_DEPTH = 100


@dataclass
class Body:
    """A region as it is written: basic blocks by label, the first being the entry."""

    blocks: dict[str, Region] = field(default_factory=dict)


@dataclass
class Module:
    functions: dict[str, Op]
    bodies: dict[Op, list[Body]]

    @property
    def kernel_name(self) -> str:
        for name, op in self.functions.items():
            if op.attributes.get("sym_visibility", "public") == "public":
                return name
        raise CompileError("the TTIR holds no kernel")


def read(text: str) -> Module:
    reader = _Reader(text)
    try:
        return reader.module()
    except (ValueError, LookupError, OverflowError, StopIteration, struct.error) as error:
        raise CompileError(f"cannot read line {reader.line_number} of the TTIR: {error}") from error


class _Reader:
    def __init__(self, text: str) -> None:
        self.locations = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
        self.lines = enumerate(text.split("\n"), 1)
        self.line_number = 0
        self.line = ""
        self.values: dict[str, Value] = {}
        self.bodies: dict[Op, list[Body]] = {}

    def module(self) -> Module:
        self.advance()
        (body,) = self.bodies[self.op(depth=0)]
        (block,) = body.blocks.values()
        return Module({op.attributes["sym_name"]: op for op in block.ops}, self.bodies)

    def advance(self) -> None:
        self.line = ""
        while not self.line or self.line.startswith("#"):
            self.line_number, line = next(self.lines)
            self.line = line.strip()

    def op(self, depth: int) -> Op:
        """Reads the op that starts on the current line, and stops on its last line."""
        head = _match(_OP, self.line)
        operands = [self.values[name] for name in head["operands"].split(", ") if name]
        op = Op(head["name"].partition(".")[2], operands)
        rest = head["rest"]
        if rest.endswith("({"):
            self.bodies[op] = [self.body(depth + 1)]
            while self.line == "}, {":
                self.bodies[op].append(self.body(depth + 1))
            rest = rest[:-2] + self.line.removeprefix("})")
        tail = _match(_SIGNATURE, rest)
        op.location = self.location(tail["loc"] or "") or op.location
        op.attributes = _attributes(tail["attributes"])
        for spelling in _split(tail["types"].removeprefix("(").removesuffix(")")):
            op.add_result(*_type(spelling, op.location))
        if op.name == "constant":
            op.attributes["value"] = _constant(op)
        self.values.update(zip(_result_names(head["results"]), op.results, strict=True))
        return op

    def body(self, depth: int) -> Body:
        if depth > _MAX_DEPTH:
            raise ValueError(f"regions nest more than {_MAX_DEPTH} deep")
        body, block = Body(), None
        self.advance()
        while not self.line.startswith("}"):
            if self.line.startswith("^"):
                label, arguments = _match(_LABEL, self.line).groups("")
                block = body.blocks[label] = Region(self.arguments(arguments))
            else:
                block = block or body.blocks.setdefault("^entry", Region())
                block.ops.append(self.op(depth))
            self.advance()
        return body

    def arguments(self, text: str) -> list[Value]:
        arguments = []
        for declaration in _split(text):
            name, spelling = declaration.partition(" loc(")[0].split(": ", 1)
            self.values[name] = Value(*_type(spelling, name), name=name[1:])
            arguments.append(self.values[name])
        return arguments

    def location(self, text: str) -> str:
        """The innermost `file:line` outside Triton's own library."""
        for _ in range(_MAX_DEPTH):
            for file, line in re.findall(rf"({_STRING}):(\d+)", text):
                if "/triton/language/" not in file:
                    return f"{_unquote(file)}:{line}"
            alias = re.search(r"#loc\d*", text)
            if alias is None:
                break
            text = self.locations.get(alias[0], "") + text[alias.end() :]
        return ""


def _match(pattern: re.Pattern[str], text: str) -> re.Match[str]:
    if (match := pattern.fullmatch(text)) is None:
        raise ValueError(f"unexpected {text[:80]!r}")
    return match


def _result_names(text: str | None) -> list[str]:
    names: list[str] = []
    for name, _, count in (part.partition(":") for part in (text or "").split(", ") if part):
        names += [f"{name}#{k}" for k in range(min(int(count), 4096))] if count else [name]
    return names


def _split(text: str) -> list[str]:
    """Splits at the commas outside brackets and strings."""
    if "," not in text:
        return [text] if text else []
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "([{<") - (token in ")]}>")
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def _type(spelling: str, where: str) -> tuple[Element, Shape]:
    if tensor := re.fullmatch(r"tensor<((?:\d+x)*)(.*)>", spelling):
        shape = tuple(int(size) for size in tensor[1].split("x")[:-1])
        return _type(tensor[2], where)[0], shape
    if pointer := re.fullmatch(r"!tt\.ptr<([^,]*)(?:, .*)?>", spelling):
        return Element("ptr", 64, _type(pointer[1], where)[0]), ()
    if scalar := _ELEMENT.fullmatch(spelling):
        return Element(spelling.lstrip("su"), int(scalar[1] or scalar[2])), ()
    raise CompileError(f"{where}: the type {spelling} has no CPU lowering")


def _attributes(text: str) -> dict[str, Any]:
    """Successors `[...]`, properties `<{...}>` and other attributes `{...}`, as one dict."""
    attributes: dict[str, Any] = {}
    if successors := re.match(r"\[(.*?)\]", text):
        attributes["successors"] = successors[1].split(", ")
        text = text[successors.end() :]
    return attributes | dict(_entries(text.strip()))


@lru_cache(maxsize=1024)
def _entries(text: str) -> tuple[tuple[str, Any], ...]:
    entries = re.sub(r"\}>\s+\{(?=[^\"]*$)", ", ", text).lstrip("<{").removesuffix(">")[:-1]
    pairs = (entry.partition(" = ") for entry in _split(entries))
    return tuple((key, value if key == "value" else _attribute(value)) for key, _, value in pairs)


def _attribute(text: str) -> Any:
    if text in ("", "true", "false"):
        return text != "false"
    if re.fullmatch(f"@?{_STRING}", text):
        return _unquote(text.lstrip("@"))
    if array := re.fullmatch(r"array<\w+(?:: (.*))?>", text):
        return tuple(int(item) for item in (array[1] or "").split(", ") if item)
    if integer := re.fullmatch(r"(-?\d+)(?: : \w+)?", text):
        return int(integer[1])
    return text.lstrip("@")


def _unquote(text: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if match[1] else match[2]

    raw = re.sub(rb"\\(?:([0-9A-F]{2})|(.))", unescape, text[1:-1].encode())
    return raw.decode(errors="replace")


def _constant(op: Op) -> int | float:
    """A narrow float that is written in hexadecimal stays an int: its bits."""
    literal = op.attributes["value"].partition(" : ")[0].removeprefix("dense<").removesuffix(">")
    element = op.result.element
    if literal[0] in '["':
        raise op.unsupported("holds a block of unequal values, which has no CPU lowering")
    if literal in ("true", "false"):
        return int(literal == "true")
    if not element.is_float or (literal.startswith("0x") and element.is_narrow_float):
        return int(literal, 0)
    if literal.startswith("0x"):
        raw = int(literal, 16).to_bytes(element.size, "little")
        return float(struct.unpack("<f" if element.bits == 32 else "<d", raw)[0])
    return float(literal)
