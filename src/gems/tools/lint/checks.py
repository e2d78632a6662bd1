"""The analyses that a rule can name in its `check` field. Each yields the nodes that are at fault."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import accumulate

from . import installed, operands
from .launches import configurations, globals_of
from .masks import unmasked_accesses
from .source import Source
from .values import Kind, Values, argument, language_name, only_adds_axes

# The node, and what to say about it if its own text is not enough.
Faults = Iterator[tuple[ast.AST, str]]
KernelCheck = Callable[[Source, ast.FunctionDef, Values], Faults]

_POINTER_NAME = re.compile(r"(^|_)(ptr|pointer)$|^ptr_|Ptr$")
_MOST_CONFIGURATIONS = 32  # Of one kernel.


def _missing_names(source: Source) -> Faults:
    """Code that tries a name, or asks for the version first, knows that it may be absent."""
    imports = [name for node, name in source.references if isinstance(node, ast.alias)]
    absent_imports = {name for name in imports if installed.absence(name)}
    for node, name in source.references:
        if not (absence := installed.absence(name)) or source.is_tried(node):
            continue
        if isinstance(node, ast.alias):
            is_excused = bool(source.conditions(node))
        else:
            is_probed = source.has_condition(node, "(?i)hasattr|getattr|version")
            is_excused = is_probed or not absent_imports.isdisjoint(
                accumulate(name.split("."), "{}.{}".format)
            )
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
    shared = globals_of(source, kernel)
    aranges = list(_aranges(source, kernel))
    for configuration in [{}, *filter(None, configurations(source, kernel))][:_MOST_CONFIGURATIONS]:
        known = Values(source, kernel, shared | configuration) if shared or configuration else values
        for call, bounds in aranges:
            start, end = (known[bound].number for bound in bounds)
            if start is None or end is None or (configuration and source.conditions(call)):
                continue
            if end <= start or (end - start).bit_count() != 1:
                yield call, f"`{ast.unparse(call)}` has {end - start} elements"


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
    "integer-out-of-range": partial(operands.find, operands.integer_out_of_range),
    "method-of-constant": partial(operands.find, operands.method_of_constant),
    "math-dtype": partial(operands.find, operands.math_dtype),
    "dot-dtypes": partial(operands.find, operands.dot_dtypes),
    "dot-ranks": partial(operands.find, operands.dot_ranks),
}
