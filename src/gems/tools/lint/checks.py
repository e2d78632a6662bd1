"""The analyses that a rule can name in its `check` field. Each yields the nodes that are at fault."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

from . import installed
from .masks import unmasked_accesses
from .source import Source
from .values import Kind, Values, argument, language_name, only_adds_axes, parameters

# The node, and what to say about it if its own text is not enough.
Faults = Iterator[tuple[ast.AST, str]]
KernelCheck = Callable[[Source, ast.FunctionDef, Values], Faults]

_POINTER_NAME = re.compile(r"(^|_)(ptr|pointer)$|^ptr_|Ptr$")
_MOST_CONFIGURATIONS, _MOST_LAUNCHES = 32, 64  # Of one kernel.


def _missing_names(source: Source) -> Faults:
    """Code that tries a name, or asks for the version first, knows that it may be absent."""
    imports = [name for node, name in source.references if isinstance(node, ast.alias)]
    absent_imports = tuple(f"{name}." for name in imports if installed.absence(name))
    for node, name in source.references:
        if not (absence := installed.absence(name)) or source.is_tried(node):
            continue
        conditions = source.conditions(node)
        if isinstance(node, ast.alias):
            is_excused = bool(conditions)
        else:
            is_probed = any(re.search("(?i)hasattr|getattr|version", ast.unparse(c)) for c in conditions)
            is_excused = is_probed or f"{name}.".startswith(absent_imports)
        if not is_excused:
            yield node, absence


def _undefined_names(source: Source) -> Faults:
    for node in source.kernel_nodes:
        if isinstance(node, ast.Name) and not source.is_defined(node) and node.id not in ("tl", "triton"):
            yield node, ""


def _plain_globals(source: Source) -> Faults:
    """Assignments of plain values to globals that a kernel reads."""
    if "TRITON_ALLOW_NON_CONSTEXPR_GLOBALS" in source.text:
        return
    names = [node for node in source.nodes if isinstance(node, ast.Name) and source.is_global(node)]
    stores = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    readers = {name.id: name for name in reversed(names) if name in source.kernel_nodes}
    plain: set[str] = set()
    for statement in source.tree.body:
        match statement:
            case ast.Assign(targets, value) if _is_plain(source, value, plain):
                pass
            case ast.AnnAssign(target, value=ast.expr() as value) if _is_plain(source, value, plain):
                targets = [target]
            case _:
                continue
        for node in (node for target in targets for node in ast.walk(target)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and stores[node.id] == 1:
                plain.add(node.id)
                if node.id in readers:
                    yield node, f"line {readers[node.id].lineno} reads `{node.id}`"


def _is_plain(source: Source, value: ast.expr, plain: set[str]) -> bool:
    """Whether it is certainly no constexpr, given the globals that are none. Most calls might return one."""
    match value:
        case ast.Name(id=name):
            return name in plain
        case ast.UnaryOp(operand=operand):
            return _is_plain(source, operand, plain)
        case ast.BinOp(left, _, right):
            return _is_plain(source, left, plain) and _is_plain(source, right, plain)
        case ast.Tuple(elements) | ast.List(elements):
            return all(_is_plain(source, each, plain) for each in elements)
        case ast.Call(func=named) | (ast.Attribute() as named):
            return source.full_name(named).partition(".")[0] in ("int", "float", "math")
    return isinstance(value, ast.Constant)


def _calls_without_grid(source: Source) -> Faults:
    for kernel in {kernel.name: kernel for kernel in source.kernels}.values():  # A name's last definition.
        is_plain = len(kernel.decorator_list) == 1  # another decorator may make it callable
        if is_plain and any(language_name(source, node) == "program_id" for node in ast.walk(kernel)):
            yield from ((call, "") for call in source.calls(kernel) if not _may_be_in_kernel(source, call))


def _may_be_in_kernel(source: Source, node: ast.AST) -> bool:
    return any(
        isinstance(above, ast.FunctionDef) and above.decorator_list for above in source.ancestors(node)
    )


def _aranges(source: Source, kernel: ast.FunctionDef) -> Iterator[tuple[ast.Call, list[ast.expr | None]]]:
    for node in ast.walk(kernel):
        if isinstance(node, ast.Call) and language_name(source, node) == "arange":
            yield node, [argument(node, 0, "start"), argument(node, 1, "end")]


def _variable_aranges(source: Source, kernel: ast.FunctionDef, values: Values) -> Faults:
    for call, bounds in _aranges(source, kernel):
        for bound in bounds:
            if bound and values[bound].kind:
                yield call, f"`{ast.unparse(bound)}` is known only at run time"


def _uneven_aranges(source: Source, kernel: ast.FunctionDef, values: Values) -> Faults:
    globals_ = _global_numbers(source)
    used = {node.id for node in ast.walk(kernel) if isinstance(node, ast.Name)}
    own = {parameter.arg for parameter in parameters(kernel)}
    shared = {name: globals_[name] for name in used - own if name in globals_}
    aranges = list(_aranges(source, kernel))
    configurations = [{}, *filter(None, _configurations(source, kernel, globals_))]
    for configuration in configurations[:_MOST_CONFIGURATIONS]:
        known = Values(source, kernel, shared | configuration) if shared or configuration else values
        for call, bounds in aranges:
            start, end = (known[bound].number for bound in bounds)
            if start is None or end is None or (configuration and source.conditions(call)):
                continue
            if end <= start or (end - start).bit_count() != 1:
                yield call, f"`{ast.unparse(call)}` has {end - start} elements"


@lru_cache(maxsize=1)
def _global_numbers(source: Source) -> dict[str, int]:
    stores = Counter(n.id for n in source.nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    numbers = {}
    for statement in source.tree.body:
        match statement:
            case ast.Assign([ast.Name(id=name)], value) | ast.AnnAssign(ast.Name(id=name), value=value):
                if isinstance(value, ast.Call) and language_name(source, value) == "constexpr":
                    value = argument(value, 0, "value")
                if isinstance(value, ast.Constant) and isinstance(value.value, int) and stores[name] == 1:
                    numbers[name] = value.value
    return numbers


def _configurations(
    source: Source, kernel: ast.FunctionDef, globals_: dict[str, int]
) -> Iterator[dict[str, int]]:
    """The whole numbers that launches and autotuning configurations in this file give to parameters."""
    names = [parameter.arg for parameter in parameters(kernel)]
    given: list[dict[object, ast.expr | None]] = []
    for launch in source.launches(kernel)[:_MOST_LAUNCHES]:
        positional = [] if any(isinstance(a, ast.Starred) for a in launch.args) else launch.args
        given.append(
            {**dict(zip(names, positional, strict=False)), **{k.arg: k.value for k in launch.keywords}}
        )
    for node in (node for decorator in kernel.decorator_list for node in ast.walk(decorator)):
        if isinstance(node, ast.Dict):
            given.append({getattr(k, "value", None): v for k, v in zip(node.keys, node.values, strict=True)})
    for arguments in given:
        numbers = {}
        for name in names:
            match arguments.get(name):
                case ast.Constant(value=int(number)):
                    numbers[name] = number
                case ast.Name(id=constant) if constant in globals_:
                    numbers[name] = globals_[constant]
        yield numbers


def _indexing(source: Source, kernel: ast.FunctionDef, values: Values, *, of_pointers: bool) -> Faults:
    for node in ast.walk(kernel):
        if not isinstance(node, ast.Subscript) or only_adds_axes(node.slice):
            continue
        base = values[node.value]
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        # An argument may be a tuple, but a tuple takes only one constant index.
        is_no_tuple = len(indices) > 1 or values[node.slice].kind or isinstance(node.ctx, ast.Store)
        is_pointer = (base.kind is Kind.ARGUMENT and is_no_tuple) or (
            isinstance(node.value, ast.Name) and base.kind and _POINTER_NAME.search(node.value.id)
        )
        if is_pointer if of_pointers else base.kind is Kind.TENSOR and not is_pointer:
            yield node, ""


def _powers(source: Source, kernel: ast.FunctionDef, values: Values) -> Faults:
    for node in ast.walk(kernel):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow) and values[node].kind is Kind.TENSOR:
            yield node, ""


@lru_cache(maxsize=1)
def _values_by_kernel(source: Source) -> dict[ast.FunctionDef, Values]:
    return {kernel: Values(source, kernel, {}) for kernel in source.kernels}


def _in_each_kernel(check: KernelCheck) -> Callable[[Source], Faults]:
    def run(source: Source) -> Faults:
        for kernel, values in _values_by_kernel(source).items():
            yield from check(source, kernel, values)

    return run


CHECKS: dict[str, Callable[[Source], Faults]] = {
    "missing-name": _missing_names,
    "undefined-name": _undefined_names,
    "plain-global": _plain_globals,
    "call-without-grid": _calls_without_grid,
    "variable-arange": _in_each_kernel(_variable_aranges),
    "uneven-arange": _in_each_kernel(_uneven_aranges),
    "indexed-pointer": _in_each_kernel(partial(_indexing, of_pointers=True)),
    "indexed-block": _in_each_kernel(partial(_indexing, of_pointers=False)),
    "power-of-block": _in_each_kernel(_powers),
    "unmasked-access": _in_each_kernel(unmasked_accesses),
}
