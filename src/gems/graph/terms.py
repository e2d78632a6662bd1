"""Pointwise work as a graph of the ops' own formulas, and the one Triton function that computes it."""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..language.blocks import as_if_reloaded, result_at
from ..meta.array import Array
from ..meta.dtypes import TRITON_TYPES
from ..meta.symbolic import identity_of
from ..templates.operands import As


@dataclass(frozen=True, eq=False)
class Operand:
    """An array with the shape of the work, a number, or a constant."""

    value: Any
    dtype: torch.dtype | None = None  # What it is converted to on the way in.

    @property
    def argument(self) -> Any:
        """As the templates take it."""
        return As(self.value, self.dtype) if self.dtype else self.value

    @property
    def key(self) -> Hashable:
        """Equal for operands that need only one load."""
        return (view_key(self.value), self.dtype) if isinstance(self.value, Array) else self


@dataclass(frozen=True)
class Given:
    """What the kernel itself has computed: a product, or one of a row's totals."""

    index: int


@dataclass(frozen=True, eq=False)
class Call:
    formula: JITFunction
    arguments: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Result:
    call: Call
    index: int


@dataclass(frozen=True, eq=False)
class Reloaded:
    """A value that is no longer stored and loaded, but is still rounded as if it were."""

    term: Term
    stored: torch.dtype
    viewed: torch.dtype
    wanted: torch.dtype


Term = Operand | Given | Call | Result | Reloaded


def view_key(array: Array) -> Hashable:
    return array.buffer, array.dtype, *map(identity_of, (array.offset, *array.shape, *array.strides))


def _parts(term: Term) -> Sequence[Term]:
    if isinstance(term, Call):
        return term.arguments
    return [term.call] if isinstance(term, Result) else [term.term] if isinstance(term, Reloaded) else []


def walk(terms: Iterable[Term]) -> list[Term]:
    """Each term once, after its parts."""
    seen: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in seen:
            for part in _parts(term):
                visit(part)
            seen[term] = None

    for term in terms:
        visit(term)
    return list(seen)


def operands_of(terms: Iterable[Term]) -> list[Operand]:
    return [each for each in walk(terms) if isinstance(each, Operand)]


def arrays_of(terms: Iterable[Term]) -> list[Array]:
    return [each.value for each in operands_of(terms) if isinstance(each.value, Array)]


def substituted(terms: Sequence[Term], replacement: Callable[[Operand], Term]) -> list[Term]:
    """What does not change stays the same object, so it is still computed only once."""
    new: dict[Term, Any] = {}
    for term in walk(terms):
        parts = [new[part] for part in _parts(term)]
        if isinstance(term, Operand):
            new[term] = replacement(term)
        elif parts == list(_parts(term)):
            new[term] = term
        elif isinstance(term, Call):
            new[term] = Call(term.formula, tuple(parts))
        elif isinstance(term, Result):
            new[term] = Result(parts[0], term.index)
        elif isinstance(term, Reloaded):
            new[term] = replace(term, term=parts[0])
    return [new[term] for term in terms]


def as_formula(
    terms: Sequence[Term], given: int = 0, first: Sequence[Operand] = ()
) -> tuple[JITFunction, list[Operand]]:
    """A function that returns the terms, and its operands, which start with `first`.

    Its parameters are the `given` values, and then those operands.
    """
    operands: dict[Hashable, Operand] = {}
    for operand in (*first, *operands_of(terms)):
        operands.setdefault(operand.key, operand)
    parameters = {key: f"operand{k}" for k, key in enumerate(operands)}
    formulas: dict[JITFunction, str] = {}
    assigned: dict[str, str] = {}  # The name of each expression.
    names: dict[Term, str] = {}

    def expression(term: Term) -> str:
        if isinstance(term, Call):
            formula = formulas.setdefault(term.formula, f"formula{len(formulas)}")
            return f"{formula}({', '.join(names[each] for each in term.arguments)})"
        if isinstance(term, Result):
            return f"result_at({names[term.call]}, {term.index})"
        assert isinstance(term, Reloaded)
        dtypes = (TRITON_TYPES[each].codegen_name() for each in (term.stored, term.viewed, term.wanted))
        return f"as_if_reloaded({names[term.term]}, {', '.join(f'tl.{each}' for each in dtypes)})"

    for term in walk(terms):
        if isinstance(term, Operand):
            names[term] = parameters[term.key]
        elif isinstance(term, Given):
            names[term] = f"given{term.index}"
        else:
            names[term] = assigned.setdefault(expression(term), f"value{len(assigned)}")
    signature = ", ".join([*(f"given{k}" for k in range(given)), *parameters.values()])
    lines = [f"{name} = {text}" for text, name in assigned.items()]
    body = "\n    ".join([*lines, f"return {', '.join(names[term] for term in terms)}"])
    return _jit(f"({signature}):\n    {body}\n", tuple(formulas)), list(operands.values())


@cache
def _jit(definition: str, formulas: tuple[JITFunction, ...]) -> JITFunction:
    """Triton tells a kernel's functions apart by name, and reads their source from `linecache`."""
    digest = hashlib.sha256(f"{definition} {[each.cache_key for each in formulas]}".encode()).hexdigest()
    name, file = f"fused_{digest[:16]}", f"<gems fused {digest[:16]}>"
    source = f"def {name}{definition}"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope: dict[str, Any] = {f"formula{k}": each for k, each in enumerate(formulas)}
    scope |= {"__name__": __name__, "tl": tl, "as_if_reloaded": as_if_reloaded, "result_at": result_at}
    exec(compile(source, file, "exec"), scope)
    return triton.jit(scope[name])
