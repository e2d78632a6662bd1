"""What a file's host code certainly gives to its kernels."""

import ast
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from .source import Source
from .values import DTYPES, Value, argument, integer, language_name, parameters

_MOST_LAUNCHES = 64  # Of one kernel. Such limits keep the time for a generated file short.
_MOST_STEPS = 8  # From an argument back to the call that made it.
_TORCH_ALIASES = {"half": "float16", "float": "float32", "double": "float64", "int": "int32", "long": "int64"}


@lru_cache(maxsize=1)
def global_numbers(source: Source) -> dict[str, int]:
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


def globals_of(source: Source, kernel: ast.FunctionDef) -> dict[str, int]:
    """The global numbers that it reads."""
    numbers = global_numbers(source)
    used = {node.id for node in ast.walk(kernel) if isinstance(node, ast.Name)}
    own = {parameter.arg for parameter in parameters(kernel)}
    return {name: numbers[name] for name in used - own if name in numbers}


def configurations(source: Source, kernel: ast.FunctionDef) -> Iterator[dict[str, int]]:
    """The whole numbers that launches and autotuning configurations in this file give to parameters."""
    names = {parameter.arg for parameter in parameters(kernel)}
    given = [_arguments(kernel, launch) for launch in source.launches(kernel)[:_MOST_LAUNCHES]]
    for node in (node for decorator in kernel.decorator_list for node in ast.walk(decorator)):
        if isinstance(node, ast.Dict):
            given.append({getattr(k, "value", ""): v for k, v in zip(node.keys, node.values, strict=True)})
    for arguments in given:
        numbers = {name: _number(source, value) for name, value in arguments.items() if name in names}
        yield {name: number for name, number in numbers.items() if number is not None}


def specialisations(source: Source, kernel: ast.FunctionDef) -> Iterator[dict[str, Value]]:
    """For each launch, its tensors of a known dtype, and the integers that Triton makes constants."""
    plain = {parameter.arg for parameter in parameters(kernel) if parameter.annotation is None}
    kept_variable = _not_specialised(kernel)
    for launch in islice(source.launches(kernel), _MOST_LAUNCHES):
        match launch.func:
            case ast.Subscript(value=ast.Name() as name) if source.only_definition(name) is not kernel:
                continue
        known = {}
        for parameter, value in _arguments(kernel, launch).items():
            if dtype := _tensor_dtype(source, value):
                known[parameter] = Value(dtype=f"*{dtype}", rank=0)
            elif parameter not in kept_variable and _is_one(source, value):
                known[parameter] = integer(1)
        yield {parameter: value for parameter, value in known.items() if parameter in plain}


def _arguments(kernel: ast.FunctionDef, launch: ast.Call) -> dict[str, ast.expr]:
    names = (parameter.arg for parameter in parameters(kernel))
    positional = [] if any(isinstance(each, ast.Starred) for each in launch.args) else launch.args
    return dict(zip(names, positional, strict=False)) | {k.arg: k.value for k in launch.keywords if k.arg}


def _not_specialised(kernel: ast.FunctionDef) -> set[str]:
    """The parameters that `do_not_specialize` lists, or all if the list is computed."""
    names = [parameter.arg for parameter in parameters(kernel)]
    for node in (node for decorator in kernel.decorator_list for node in ast.walk(decorator)):
        if isinstance(node, ast.keyword) and node.arg in ("do_not_specialize", None):
            try:
                listed = set(ast.literal_eval(node.value))
            except (ValueError, TypeError):
                return set(names)
            return {name for position, name in enumerate(names) if {name, position} & listed}
    return set()


def _number(source: Source, node: ast.expr) -> int | None:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return global_numbers(source).get(name)
    return None


def _is_one(source: Source, node: ast.expr) -> bool:
    """The last stride counts, since it is 1 in every contiguous tensor."""
    match node:
        case ast.Call(ast.Attribute(attr="stride"), [ast.UnaryOp(ast.USub(), ast.Constant(1))]):
            return True
        case ast.Name() if not source.is_global(node):
            return False
    number = _number(source, node)
    return number == 1 and number is not True


def _tensor_dtype(source: Source, node: ast.AST | None) -> str | None:
    for _ in range(_MOST_STEPS):
        match node:
            case ast.Name():
                target = source.only_definition(node)
                statement = source.parent[target] if isinstance(target, ast.Name) else None
                node = statement.value if isinstance(statement, ast.Assign) else None
            case ast.Call(ast.Attribute(tensor, "contiguous" | "cuda" | "cpu" | "clone")):
                node = tensor
            case ast.Call(ast.Attribute(_, method), []) if dtype := _torch_dtype(f"torch.{method}"):
                return dtype
            case ast.Call(ast.Attribute(_, "to"), [given]):
                return _torch_dtype(source.full_name(given))
            case ast.Call(function, _, keywords) if source.full_name(function).startswith("torch."):
                dtypes = (source.full_name(each.value) for each in keywords if each.arg == "dtype")
                return _torch_dtype(next(dtypes, ""))
            case _:
                break
    return None


def _torch_dtype(full_name: str) -> str | None:
    module, _, name = full_name.partition(".")
    name = _TORCH_ALIASES.get(name, name)
    return name if module == "torch" and name in DTYPES else None
