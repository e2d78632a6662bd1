"""Runs a class's own `forward` with other functions under some of its global names.

Such a `forward` changes with each version of transformers, and assigning to the global would change every
model. So the same code is run, with globals of its own.
"""

from collections.abc import Callable
from functools import cache, partial
from types import CellType, FunctionType
from typing import Any

import torch

from ..interop.torch_internals import has_hub_kernels
from .forwards import stock
from .proofs import Binding, Fusion, Unproven, names_in

# A global's name, and a function that takes the global's own value before the call's arguments.
Substitutes = tuple[tuple[str, Callable[..., Any]], ...]


def require_call(forward: FunctionType, name: str) -> None:
    if name not in {each.name for each in names_in(forward.__code__) if each.is_global}:
        raise Unproven(f"it does not call {name}")


def fusion_by_substitution(op: str, substitutes: Substitutes, bindings: list[Binding]) -> Fusion:
    """The first binding is that of the class's `forward`."""
    _with_substitutes(bindings[0].function, substitutes)
    return Fusion(op, partial(_forward, substitutes), tuple(bindings))


def _forward(substitutes: Substitutes, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Dynamo cannot trace such globals. A compiler fuses the module's own ops instead.
    if torch.compiler.is_compiling() or has_hub_kernels(self):
        return stock(self, *args, **kwargs)
    return _with_substitutes(type(self).forward, substitutes)(self, *args, **kwargs)


class _Globals(dict[str, Any]):
    """All other names are looked up in the real globals, so later changes to those are seen."""

    def __init__(self, real: dict[str, Any], substitutes: Substitutes) -> None:
        # Python reads `__name__`, `__builtins__` and the like without asking `__missing__`.
        super().__init__({name: value for name, value in real.items() if name.startswith("__")})
        self.update({name: partial(function, real[name]) for name, function in substitutes})
        self.real = real

    def __missing__(self, name: str) -> Any:
        return self.real[name]


@cache
def _with_substitutes(function: Any, substitutes: Substitutes) -> Callable[..., Any]:
    """A copy of `function`, and of the decorators round it."""
    names, cells = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        if not any(cell.cell_contents is inner for cell in cells or ()):
            raise Unproven("its forward has a decorator that gems cannot see through")
        changed = _with_substitutes(inner, substitutes)
        cells = tuple(CellType(changed) if cell.cell_contents is inner else cell for cell in cells)
    else:
        names = _Globals(names, substitutes)
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
