"""Finds operands whose dtype or rank Triton refuses."""

import ast
from collections.abc import Callable, Iterator
from functools import lru_cache

from .launches import globals_of, specialisations
from .source import Source
from .values import DTYPES, FLOAT_FUNCTIONS, INTEGER_RANGES, Value, Values, argument, language_name

# What is wrong with a node, if anything.
Fault = Callable[[Source, ast.AST, Values], str | None]

_MOST_SPECIALISATIONS = 4  # Of one kernel.
_HALVES = ("float16", "bfloat16")
_RANGE_CHECKED = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr, ast.BitXor)


def find(fault: Fault, source: Source) -> Iterator[tuple[ast.AST, str]]:
    for kernel, (general, *launched) in _analyses(source).items():
        for node in ast.walk(kernel):
            if detail := fault(source, node, general):
                yield node, detail
            for values in launched:
                # A branch may be there for other launches.
                if (detail := fault(source, node, values)) and not source.conditions(node):
                    yield node, f"{detail}, as this file launches the kernel"


@lru_cache(maxsize=1)
def _analyses(source: Source) -> dict[ast.FunctionDef, list[Values]]:
    """Each kernel on its own, then with the arguments of its launches."""
    analyses = {}
    for kernel in source.kernels:
        distinct = {frozenset(each.items()): each for each in specialisations(source, kernel) if each}
        launches = [{}, *list(distinct.values())[:_MOST_SPECIALISATIONS]]
        analyses[kernel] = [Values(source, kernel, globals_of(source, kernel), each) for each in launches]
    return analyses


def integer_out_of_range(source: Source, node: ast.AST, values: Values) -> str | None:
    match node:
        case ast.BinOp(left, op, right) | ast.AugAssign(left, op, right) if isinstance(op, _RANGE_CHECKED):
            for block, constant in ((values[left], values[right]), (values[right], values[left])):
                allowed = INTEGER_RANGES.get(block.dtype or "")
                if allowed and constant.dtype == "int" and (constant.number or 0) not in allowed:
                    return f"{constant.number:#x} is no {block.dtype}"
    return None


def method_of_constant(source: Source, node: ast.AST, values: Values) -> str | None:
    match node:
        case ast.Attribute(owner, "to" | "cast" | "dtype" | "shape") if values[owner].dtype == "int":
            number = values[owner].number
            return f"`{ast.unparse(owner)}` is {'a constant' if number is None else f'the constant {number}'}"
    return None


def math_dtype(source: Source, node: ast.AST, values: Values) -> str | None:
    if isinstance(node, ast.Call) and (name := language_name(source, node)) in FLOAT_FUNCTIONS:
        dtype = values[argument(node, 0, "x")].dtype
        if dtype in _HALVES or (dtype in INTEGER_RANGES and name != "sigmoid"):
            return f"`tl.{name}` is given {dtype}"
    return None


def dot_dtypes(source: Source, node: ast.AST, values: Values) -> str | None:
    dtypes = [operand.dtype or "" for operand in _dot_operands(source, node, values)]
    if len(DTYPES.intersection(dtypes)) == 2:
        return f"`tl.dot` is given {' and '.join(dtypes)}"
    return None


def dot_ranks(source: Source, node: ast.AST, values: Values) -> str | None:
    for operand in _dot_operands(source, node, values):
        if operand.rank in (0, 1):
            return f"`tl.dot` is given a {'vector' if operand.rank else 'scalar'}"
    return None


def _dot_operands(source: Source, node: ast.AST, values: Values) -> list[Value]:
    if isinstance(node, ast.Call) and language_name(source, node) == "dot":
        return [values[argument(node, 0, "input")], values[argument(node, 1, "other")]]
    return []
