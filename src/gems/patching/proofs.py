"""Proves that a module's code computes what a fused op does.

1. The code is its author's: nobody has replaced or wrapped it, or a function that it calls.
2. It uses only the names that the recipe expects, so it has no clamp or switch that a probe could miss.
3. On a dummy of the module, with a few fixed numbers, it agrees with the fused op's formula.

The first may stop holding at any time, so it is checked again in each call.
"""

import dis
import importlib
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..interop.torch_internals import behind_hub_wrapper

# transformers' decorators that the recipes allow for. One that they do not know may do anything.
_DECORATORS = {
    "GradientCheckpointingLayer", "can_return_tuple", "deprecate_kwarg", "force_accelerate_hooks",
    "use_experts_implementation", "use_kernel_func_from_hub_with_fallback", "use_kernelized_func",
}  # fmt: skip


class Unproven(Exception):
    """Says why a module is left alone."""


class Binding(NamedTuple):
    """A function that was proved, and the class or Python module in which it was found."""

    owner: Any
    name: str
    function: Any

    def __reduce__(self) -> tuple[Any, ...]:
        owner = self.owner.__name__ if isinstance(self.owner, ModuleType) else self.owner
        is_current = getattr(self.owner, self.name, None) is self.function
        return _bound_again, (owner, self.name, _author_of(self.function) if is_current else None)


def _bound_again(owner: Any, name: str, author: list[str] | None) -> Binding:
    """A pickle names a function, which may have been replaced where the pickle is loaded."""
    owner = importlib.import_module(owner) if isinstance(owner, str) else owner
    function = getattr(owner, name, None)
    return Binding(owner, name, function if author and _author_of(function) == author else None)


def _author_of(function: Any) -> list[str]:
    layers = (each for each in _layers_of(function) if isinstance(each, FunctionType))
    return [f"{each.__globals__['__name__']}:{each.__code__.co_qualname}" for each in layers]


class Fusion(NamedTuple):
    op: str
    forward: Callable[..., Any]  # Takes the module first.
    relies_on: tuple[Binding, ...]


def all_hold(bindings: Collection[Binding]) -> bool:
    for owner, name, function in bindings:  # noqa: SIM110  A generator would take twice as long, in each call.
        if getattr(owner, name, None) is not function:
            return False
    return True


def _layers_of(function: Any) -> Iterator[Any]:
    """From the outermost decorator to the function itself."""
    while function is not None:
        yield (function := behind_hub_wrapper(function))
        function = getattr(function, "__wrapped__", None)


def original(owner: Any, name: str, *, defined_as: str | None = None) -> tuple[Binding, FunctionType]:
    """A class's method or a Python module's function, and the code under transformers' own decorators.

    `functools.wraps` copies a function's names, but neither its globals nor the name in its code.
    """
    function = getattr(owner, name, None)
    if function is None:
        raise Unproven(f"it has no {name}")
    label = f"{owner.__qualname__}.{name}" if isinstance(owner, type) else name
    *decorators, inner = layers = list(_layers_of(function))
    is_python = all(isinstance(each, FunctionType) for each in layers)
    if not (is_python and _is_defined_for(inner, owner, name, defined_as)):
        raise Unproven(f"{label} has been replaced")
    for each in decorators:
        if _package_of(each) not in ("transformers", "kernels"):
            raise Unproven(f"{label} has been replaced")
        if (decorator := each.__code__.co_qualname.partition(".")[0]) not in _DECORATORS:
            raise Unproven(f"{label} is wrapped by {decorator}, which gems does not expect")
    return Binding(owner, name, function), inner


def _is_defined_for(function: FunctionType, owner: Any, name: str, defined_as: str | None) -> bool:
    """Under that name, and in the package of its Python module, or of its class or a base."""
    if isinstance(owner, type):
        homes = {f"{each.__qualname__}.{name}": each.__module__ for each in owner.__mro__}
    else:
        homes = {name: owner.__name__}
    home = ({defined_as: "transformers"} if defined_as else homes).get(function.__code__.co_qualname)
    return home is not None and _package_of(function) in (home.partition(".")[0], "transformers")


def _package_of(function: FunctionType) -> str:
    return function.__globals__.get("__name__", "").partition(".")[0]


def module_of(function: FunctionType) -> ModuleType:
    return sys.modules[function.__globals__["__name__"]]


class Word(NamedTuple):
    name: str
    is_global: bool  # Or else an attribute.


def read(owner: Any, name: str, vocabulary: str, *, unread: Collection[str] = ()) -> list[Binding]:
    """Takes steps 1 and 2 for a function and the helpers that it calls, except those named in `unread`.

    `vocabulary` lists the globals and attributes that they may use: a recipe's `_WORDS`.
    """
    bindings: list[Binding] = []
    pending, seen = [(owner, name)], {name, *unread}
    while pending:
        binding, function = original(*pending.pop())
        bindings.append(binding)
        for word in names_in(function.__code__):
            if word.name in seen:
                continue
            if helper := _owner_of_helper(word, owner, function):
                seen.add(word.name)
                pending.append((helper, word.name))
            elif word.name not in vocabulary.split():
                user = function.__code__.co_qualname
                raise Unproven(f"{user} uses {word.name}, which gems does not expect")
    return bindings


def _owner_of_helper(word: Word, owner: Any, caller: FunctionType) -> Any:
    """The class or Python module that has a function of this name for the caller, if any."""
    if word.is_global:
        value = caller.__globals__.get(word.name)
        return module_of(caller) if callable(value) and not isinstance(value, type) else None
    is_method = isinstance(owner, type) and callable(getattr(owner, word.name, None))
    return owner if is_method and not hasattr(nn.Module, word.name) else None


def names_in(code: CodeType) -> Iterator[Word]:
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.hasname:
            yield Word(instruction.argval, instruction.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def dummy(cls: type, **attributes: Any) -> Any:
    """An instance without weights, so the model may lie on any device, or in shards."""
    module: Any = object.__new__(cls)
    nn.Module.__init__(module)
    vars(module).update(attributes)
    return module


@contextmanager
def probing() -> Iterator[Callable[..., Tensor]]:
    """Yields a maker of fixed numbers, which leaves the user's random state alone."""
    generator = torch.Generator("cpu").manual_seed(0)
    try:
        with torch.device("cpu"), torch.no_grad(), torch.autocast("cpu", enabled=False):
            yield lambda *shape: torch.randn(shape, generator=generator, dtype=torch.float32)
    except Unproven:
        raise
    except Exception as error:
        raise Unproven(f"it failed on a probe with {type(error).__name__}: {error}") from error


def agree(found: Any, expected: Any) -> bool:
    """Within the rounding of fp32. Both are tensors, or sequences of them."""
    if not isinstance(expected, Tensor):
        return (
            not isinstance(found, Tensor) and len(found) == len(expected) and all(map(agree, found, expected))
        )
    is_alike = isinstance(found, Tensor) and found.shape == expected.shape
    return is_alike and torch.allclose(found, expected, rtol=1e-5, atol=1e-5)


def the_one_that_agrees(found: Any, candidates: dict[Any, Any], what: str) -> Any:
    for key, expected in candidates.items():
        if agree(found, expected):
            return key
    raise Unproven(f"on a probe it does not compute {what}")
