"""What is certain about each expression of a kernel. What is in doubt is UNKNOWN, and never reported.

This is abstract interpretation: the kernel runs on `Value`s, and where two branches meet, a name keeps what
both agree on. A loop counts as a branch that may be skipped.
"""

import ast
import operator
from collections import ChainMap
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
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
_KEEP_DTYPE = (ast.Add, ast.Sub, ast.Mult, ast.BitAnd, ast.BitOr, ast.BitXor)
_MOST_TERMS = 256  # Beyond that they are forgotten, or a long chain of sums would take quadratic time.

INTEGER_RANGES = {f"int{bits}": range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (8, 16, 32, 64)}
INTEGER_RANGES |= {f"uint{bits}": range(2**bits) for bits in (8, 16, 32, 64)}
_FLOATS = {"float16", "bfloat16", "float32", "float64"}
DTYPES = _FLOATS | INTEGER_RANGES.keys()
_PYTHON_NUMBERS = ("int", "float")
# Those that take only fp32 and fp64.
FLOAT_FUNCTIONS = set("exp exp2 log log2 cos sin sqrt rsqrt erf floor ceil sigmoid".split())
_RETURN_TENSORS = set("load arange program_id num_programs zeros full dot where sum exp".split())
_RETURN_THEIR_ARGUMENT = {"multiple_of", "max_contiguous", "constexpr"}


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
    # One of DTYPES, with `*` before it for a pointer. Python's own numbers are "int" and "float".
    dtype: str | None = None
    rank: int | None = None


def integer(number: int | None) -> Value:
    return Value(number=number, dtype="int", rank=0)


def language_name(source: Source, node: ast.AST) -> str | None:
    """The name of the function, if the node calls one of `triton.language`."""
    if isinstance(node, ast.Call):
        module, _, name = source.full_name(node.func).rpartition(".")
        return name if module in ("triton.language", "triton.language.math") else None
    return None


def argument(call: ast.Call, position: int, name: str) -> ast.expr | None:
    named = (keyword.value for keyword in call.keywords if keyword.arg == name)
    return call.args[position] if position < len(call.args) else next(named, None)


def parameters(kernel: ast.FunctionDef) -> list[ast.arg]:
    return [*kernel.args.posonlyargs, *kernel.args.args, *kernel.args.kwonlyargs]


class Values:
    """One pass over a kernel, in order. `constants` are known values of globals and constexpr parameters.

    `arguments` are those of one launch.
    """

    def __init__(
        self,
        source: Source,
        kernel: ast.FunctionDef,
        constants: Mapping[str, int],
        arguments: Mapping[str, Value] | None = None,
    ) -> None:
        self._source = source
        self._values: dict[ast.AST | None, Value] = {}
        self._names = ChainMap({name: integer(number) for name, number in constants.items()})
        # A function that another kernel calls may be given constants without declaring them.
        is_entry = not source.calls(kernel) and (
            source.launches(kernel) or any(language_name(source, n) == "program_id" for n in ast.walk(kernel))
        )
        aranges = (node for node in ast.walk(kernel) if language_name(source, node) == "arange")
        sizes = {
            node.id for call in aranges for node in ast.iter_child_nodes(call) if isinstance(node, ast.Name)
        }
        for parameter in parameters(kernel):
            is_variable = parameter.annotation is None or source.full_name(parameter.annotation) in (
                "int", "float", "triton.language.tensor", "triton.language.int32", "triton.language.int64",
            )  # fmt: skip
            if is_variable:
                value = (arguments or {}).get(parameter.arg, Value(rank=0 if is_entry else None))
                value = replace(value, kind=Kind.ARGUMENT if is_entry else Kind.UNKNOWN)
            elif parameter.arg in sizes:
                value = integer(constants.get(parameter.arg))
            else:
                value = Value(number=constants.get(parameter.arg))
            self._names[parameter.arg] = replace(value, terms=frozenset([parameter]), definition=parameter)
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
                        self._assign(target, _as_tensor(self._as_variable(value)))
                case ast.AnnAssign(target=target, annotation=annotation, value=value):
                    is_constant = self._source.full_name(annotation).endswith("constexpr")
                    self._assign(target, self[value] if is_constant else _as_tensor(self[value]))
                case ast.AugAssign(target=target, op=op, value=value):
                    self._assign(target, _as_tensor(_combine(op, self[target], self[value])))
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
        before = self._names
        branches = [before.new_child(), before.new_child()]
        for self._names, statements in zip(branches, (first, second), strict=True):
            self._run(statements)
        self._names = before
        for name in {*branches[0].maps[0], *branches[1].maps[0]}:
            outcomes = [branch[name] for branch in branches if name in branch]
            before[name] = _common(outcomes[0], outcomes[-1])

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
                return integer(number)
            case ast.Constant(value=float()):
                return Value(dtype="float", rank=0)
            case ast.UnaryOp(ast.USub(), operand):
                value = self[operand]
                return Value(number=value.number and -value.number, dtype=value.dtype, rank=value.rank)
            case ast.Compare(left, [_], [right]):
                return Value(rank=_broadcast(self[left], self[right]))
            case ast.Name(id=name):
                return self._names.get(name, Value())
            case ast.BinOp(left=left, op=op, right=right):
                return _combine(op, self[left], self[right])
            case ast.Subscript(value=block, slice=index) if only_adds_axes(index):
                rank, added = self[block].rank, sum(map(_is_none, _parts(index)))
                return replace(self[block], rank=None if rank is None else rank + added)
            case ast.Call(func=ast.Attribute(value=block, attr="to")):
                return replace(self[block], dtype=self._dtype(argument(node, 0, "dtype")))
            case ast.Call(args=arguments):
                function = language_name(self._source, node)
                if function == "cast" and arguments:
                    return replace(self[arguments[0]], dtype=self._dtype(argument(node, 1, "dtype")))
                if function in _RETURN_THEIR_ARGUMENT and arguments:
                    return self[arguments[0]]
                result = self._result(node, function)
                if function in _RETURN_TENSORS:
                    return replace(result, kind=Kind.TENSOR, terms=frozenset([node]))
                return result
        return Value()

    def _result(self, call: ast.Call, function: str | None) -> Value:
        """The dtype and rank of what a function of `triton.language` returns."""
        first = self[call.args[0]] if call.args else Value()
        match function:
            case "program_id" | "num_programs" | "arange":
                return Value(dtype="int32", rank=int(function == "arange"))
            case "zeros" | "full":
                shape, dtype = argument(call, 0, "shape"), argument(call, 1 + (function == "full"), "dtype")
                sizes = shape.elts if isinstance(shape, ast.Tuple | ast.List) else None
                is_counted = sizes and not any(isinstance(size, ast.Starred) for size in sizes)
                return Value(dtype=self._dtype(dtype), rank=len(sizes) if sizes and is_counted else None)
            case "load":
                pointee = first.dtype[1:] if first.dtype and first.dtype[0] == "*" else None
                mask = argument(call, 1, "mask")
                return Value(dtype=pointee, rank=_broadcast(first, self[mask]) if mask else first.rank)
            case "dot" if len(call.args) == 2 and not call.keywords and first.dtype in _FLOATS - {"float64"}:
                return Value(dtype="float32", rank=first.rank)
            case "trans":
                return Value(dtype=first.dtype, rank=first.rank)
            case _ if function in FLOAT_FUNCTIONS and first.dtype in ("float32", "float64"):
                return Value(dtype=first.dtype, rank=first.rank)
        return Value()

    def _dtype(self, node: ast.expr | None) -> str | None:
        module, _, name = (self._source.full_name(node) if node else "").rpartition(".")
        return name if module == "triton.language" and name in DTYPES else None


def only_adds_axes(index: ast.expr) -> bool:
    """Whether it is like `[:, None]`, the only indexing that a block allows."""
    return all(_is_none(part) or ast.unparse(part) in (":", "...") for part in _parts(index))


def _parts(index: ast.expr) -> list[ast.expr]:
    return index.elts if isinstance(index, ast.Tuple) else [index]


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _as_tensor(value: Value) -> Value:
    """A variable never holds a Python number: Triton gives it a dtype that depends on its size."""
    return replace(value, dtype=None) if value.dtype in _PYTHON_NUMBERS else value


def _common(one: Value, other: Value) -> Value:
    if one == other:
        return one
    dtype = one.dtype if one.dtype == other.dtype else None
    return Value(min(one.kind, other.kind), dtype=dtype, rank=one.rank if one.rank == other.rank else None)


def _combine(op: ast.operator, left: Value, right: Value) -> Value:
    terms = left.terms | right.terms if isinstance(op, ast.Add | ast.Sub | ast.Mult) else frozenset()
    return Value(
        max(left.kind, right.kind),
        _fold(op, left.number, right.number),
        terms if len(terms) <= _MOST_TERMS else frozenset(),
        dtype=_promoted(op, left.dtype, right.dtype),
        rank=_broadcast(left, right),
    )


def _fold(op: ast.operator, left: int | None, right: int | None) -> int | None:
    """Only numbers that a kernel can hold are computed, so a huge literal costs no time."""
    if left is None or not right or type(op) not in _ARITHMETIC:
        return None
    if max(left.bit_length(), right.bit_length()) > 65:
        return None
    if isinstance(op, ast.Pow | ast.LShift) and not 0 < right <= 64:
        return None
    number = _ARITHMETIC[type(op)](left, right)
    return number if abs(number) <= 2**64 else None


def _promoted(op: ast.operator, left: str | None, right: str | None) -> str | None:
    """Triton's rules, for the common cases. A Python number takes the dtype of a block of its kind."""
    if left == right == "int" and type(op) in _ARITHMETIC:
        return "int"
    if not isinstance(op, _KEEP_DTYPE):
        return None
    for dtype, other in ((left, right), (right, left)):
        if dtype and dtype[0] == "*" and isinstance(op, ast.Add):
            return dtype
        if (dtype in DTYPES and other in (dtype, "int")) or (dtype in _FLOATS and other == "float"):
            return dtype
    return None


def _broadcast(left: Value, right: Value) -> int | None:
    return None if left.rank is None or right.rank is None else max(left.rank, right.rank)
