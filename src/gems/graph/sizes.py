"""Dynamo's symbolic sizes: which arguments give their values, and what a formula of them comes to."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Graph

from ..interop import torch_compiler
from ..interop.torch_compiler import expression_of
from ..interop.torch_internals import tree_leaves
from ..meta.declining import require
from ..meta.symbolic import maximum, minimum
from .layouts import Layout

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Source(NamedTuple):
    """An argument that is a number, or one of a tensor's sizes or strides."""

    position: int
    dim: int | None = None
    is_stride: bool = False

    def read(self, arguments: Sequence[Any]) -> int:
        argument = arguments[self.position]
        if self.dim is None:
            return argument
        return argument.stride(self.dim) if self.is_stride else argument.size(self.dim)


def sources_of(graph: Graph) -> dict[sympy.Symbol, Source]:
    """Declines a graph with a size that its arguments do not tell."""
    sources: dict[sympy.Symbol, Source] = {}
    for position, node in enumerate(graph.find_nodes(op="placeholder")):
        for size, source in _sizes_in(node.meta.get("val"), position):
            if expression_of(size).is_Symbol:
                sources.setdefault(expression_of(size), source)
    for node in graph.nodes:
        for value in tree_leaves(node.meta.get("val")):
            for size, _ in _sizes_in(value, 0):
                require(expression_of(size).free_symbols <= sources.keys(), "a size depends on data")
    return sources


def has_fixed_layout(example: torch.Tensor) -> bool:
    return not any(_sizes_in(example, 0))


def _sizes_in(value: Any, position: int) -> Iterator[tuple[Any, Source]]:
    """Those that are symbolic."""
    if isinstance(value, SYMBOLIC):
        yield value, Source(position)
    elif isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        for is_stride, sizes in enumerate((value.shape, value.stride())):
            for dim, size in enumerate(sizes):
                if isinstance(size, torch.SymInt):
                    yield size, Source(position, dim, bool(is_stride))


class Sizes:
    """The symbols' values in one call. They may be gems' own symbolic integers, which stay so."""

    def __init__(self, values: dict[sympy.Symbol, Any]) -> None:
        self._values: dict[Any, Any] = dict(values)

    def of(self, size: Any) -> Any:
        return self._evaluate(expression_of(size)) if isinstance(size, SYMBOLIC) else size

    def layout_of(self, example: torch.Tensor) -> Layout:
        return Layout(
            tuple(map(self.of, example.shape)), tuple(map(self.of, example.stride())), example.dtype
        )

    def _evaluate(self, formula: Any) -> Any:
        if formula not in self._values:
            self._values[formula] = self._work_out(formula)
        return self._values[formula]

    def _work_out(self, formula: Any) -> Any:
        if formula.is_Integer:
            return int(formula)
        operation = _OPERATIONS.get(type(formula))
        if operation and all(getattr(each, "is_integer", False) for each in (formula, *formula.args)):
            return operation(*map(self._evaluate, formula.args))
        # Any other formula holds only for these very sizes.
        value = formula.subs({symbol: self._real(symbol) for symbol in formula.free_symbols})
        return bool(value) if value.is_Boolean else int(value) if value.is_Integer else float(value)

    def _real(self, symbol: sympy.Symbol) -> int | float:
        value = self._values[symbol]
        return value if type(value) is float else int(value)


_OPERATIONS: dict[type, Any] = {
    sympy.Add: lambda *terms: functools.reduce(operator.add, terms),
    sympy.Mul: lambda *factors: math.prod(factors),
    sympy.Pow: lambda base, exponent: math.prod([base] * exponent),
    torch_compiler.FloorDiv: operator.floordiv,
    **dict.fromkeys((sympy.Mod, *torch_compiler.Modulos), operator.mod),
    **dict.fromkeys((sympy.Max, torch_compiler.Max), maximum),
    **dict.fromkeys((sympy.Min, torch_compiler.Min), minimum),
}
