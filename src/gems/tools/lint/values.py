"""What is certain about each expression of a kernel. What is in doubt is UNKNOWN, and never reported."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

from .source import Source

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_RETURN_TENSORS = set("load arange program_id num_programs zeros full dot where sum exp".split())
_RETURN_THEIR_ARGUMENT = {"multiple_of", "max_contiguous", "cast", "constexpr"}


class Kind(IntEnum):
    UNKNOWN = 0
    ARGUMENT = 1  # passed at run time: a number, a pointer or a tuple
    TENSOR = 2


@dataclass(frozen=True)
class Value:
    kind: Kind = Kind.UNKNOWN
    number: int | None = None
    # The calls, parameters and assignments that it is a sum or product of. `%`, `minimum` and the like
    # may bring an index into range, so they forget these.
    terms: frozenset[ast.AST] = frozenset()
    # The parameter or assignment that gave it its name.
    definition: ast.AST | None = None


def language_name(source: Source, node: ast.AST) -> str | None:
    """The name of the function, if the node calls one of `triton.language`."""
    if isinstance(node, ast.Call):
        module, _, name = source.full_name(node.func).rpartition(".")
        return name if module == "triton.language" else None
    return None


def argument(call: ast.Call, position: int, name: str) -> ast.expr | None:
    named = (keyword.value for keyword in call.keywords if keyword.arg == name)
    return call.args[position] if position < len(call.args) else next(named, None)


def parameters(kernel: ast.FunctionDef) -> list[ast.arg]:
    return [*kernel.args.posonlyargs, *kernel.args.args, *kernel.args.kwonlyargs]


class Values:
    """One pass over a kernel, in order. `constants` are known values of globals and constexpr parameters."""

    def __init__(self, source: Source, kernel: ast.FunctionDef, constants: Mapping[str, int]) -> None:
        self._source = source
        self._values: dict[ast.AST | None, Value] = {}
        self._names = {name: Value(number=number) for name, number in constants.items()}
        # A function that another kernel calls may be given constants without declaring them.
        is_entry = not source.calls(kernel) and (
            source.launches(kernel) or any(language_name(source, n) == "program_id" for n in ast.walk(kernel))
        )
        for parameter in parameters(kernel):
            is_variable = parameter.annotation is None or source.full_name(parameter.annotation) in (
                "int", "float", "triton.language.tensor", "triton.language.int32", "triton.language.int64",
            )  # fmt: skip
            kind = Kind.ARGUMENT if is_entry and is_variable else Kind.UNKNOWN
            number = None if is_variable else constants.get(parameter.arg)
            self._names[parameter.arg] = Value(kind, number, frozenset([parameter]), parameter)
        self._run(kernel.body)

    def __getitem__(self, node: ast.AST | None) -> Value:
        return self._values.get(node, Value())

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            for child in ast.iter_child_nodes(statement):
                if isinstance(child, ast.expr):
                    self._visit(child)
            match statement:
                case ast.Assign(targets=targets, value=value):
                    for target in targets:
                        self._assign(target, self._as_variable(value))
                case ast.AnnAssign(target=target, value=value):
                    self._assign(target, self[value])
                case ast.AugAssign(target=target, op=op, value=value):
                    self._assign(target, _combine(op, self[target], self[value]))
                case ast.If(body=body, orelse=orelse):
                    self._either(body, orelse)
                case ast.For(target=target, iter=steps, body=body):
                    name = self._source.full_name(steps.func) if isinstance(steps, ast.Call) else None
                    is_at_run_time = name in ("range", "triton.language.range")
                    self._assign(target, Value(Kind.TENSOR if is_at_run_time else Kind.UNKNOWN))
                    self._either(body, [])
                case ast.While(body=body) | ast.With(body=body):
                    self._either(body, [])

    def _as_variable(self, node: ast.expr) -> Value:
        """An assignment without `: tl.constexpr` turns a number into a run-time value."""
        is_number = self[node].number is not None or (
            isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Sub | ast.Mod)
        )
        return replace(self[node], kind=Kind.TENSOR, number=None) if is_number else self[node]

    def _either(self, first: list[ast.stmt], second: list[ast.stmt]) -> None:
        before = dict(self._names)
        self._run(first)
        after_first, self._names = self._names, before
        self._run(second)
        for name, value in after_first.items():
            other = self._names.get(name, value)
            self._names[name] = value if other == value else Value(min(value.kind, other.kind))

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self._names[target.id] = replace(value, terms=value.terms | {target}, definition=target)
        elif isinstance(target, ast.Tuple | ast.List):
            for element in target.elts:
                self._assign(element, Value())

    def _visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.ListComp | ast.GeneratorExp | ast.Lambda):
            return  # their variables hide the kernel's
        for child in ast.iter_child_nodes(node):
            self._visit(child)
        self._values[node] = self._evaluate(node)

    def _evaluate(self, node: ast.AST) -> Value:
        match node:
            case ast.Constant(value=int(number)):
                return Value(number=number)
            case ast.Name(id=name):
                return self._names.get(name, Value())
            case ast.BinOp(left=left, op=op, right=right):
                return _combine(op, self[left], self[right])
            case ast.Subscript(value=block, slice=index) if only_adds_axes(index):
                return self[block]
            case ast.Call(func=ast.Attribute(value=block, attr="to")):
                return self[block]
            case ast.Call(args=arguments):
                function = language_name(self._source, node)
                if function in _RETURN_TENSORS:
                    return Value(Kind.TENSOR, terms=frozenset([node]))
                if function in _RETURN_THEIR_ARGUMENT and arguments:
                    return self[arguments[0]]
        return Value()


def only_adds_axes(index: ast.expr) -> bool:
    """Whether it is like `[:, None]`, the only indexing that a block allows."""
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    return all(ast.unparse(part) in (":", "None", "...") for part in parts)


def _combine(op: ast.operator, left: Value, right: Value) -> Value:
    number = None
    if left.number is not None and right.number and type(op) in _ARITHMETIC:
        number = _ARITHMETIC[type(op)](left.number, right.number)
        number = number if abs(number) < 2**64 else None
    terms = left.terms | right.terms if isinstance(op, ast.Add | ast.Sub | ast.Mult) else frozenset()
    return Value(max(left.kind, right.kind), number, terms)
