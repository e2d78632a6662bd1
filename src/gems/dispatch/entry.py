"""The function that torch calls for an overload: find the plan for this signature, and run it.

Its cost is most of what a small op takes, so it is written out for each schema.
"""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from triton import knobs
from triton.compiler.errors import CompilationError

from ..backends.backend import Backend
from ..backends.defaults import Rule
from ..interop import torch_internals
from ..interop.torch_internals import Argument, type_of
from ..meta.declining import Declined, decline
from ..plan.builder import Stale
from ..runtime.errors import KernelAssertionError, KernelCheckError
from ..runtime.locks import is_compiling
from ..warning import KernelWarning
from .planning import PLAIN_TENSORS, Planning
from .registry import Operator

_MOST_PLANS = 1024  # For each overload.

_TEMPLATE = """
def entry({parameters}):
    key = ({key})
    try:
        try:
            result = (plans.get(key) or prepare(key, {values}))({values})
        except Stale:
            result = prepare(key, {values})({values})
    except Declined as declined:
        reason = declined.reason
    except KernelAssertionError:
        reason = "invalid value"
    else:
        for observer in observers:
            observer.served(name)
        return result
    for observer in observers:
        observer.declined(name, reason)
    return fall_back(reason, {values})
"""


class Observer(Protocol):
    def served(self, name: str) -> None: ...
    def declined(self, name: str, reason: str) -> None: ...


observers: list[Observer] = []
_all_plans: list[dict[Any, Any]] = []


def forget_plans() -> None:
    """Makes every call plan again, as after a change to the tile tables."""
    for plans in _all_plans:
        plans.clear()


def make_entry(
    operator: Operator, backend: Backend, fall_back: Callable[..., Any], rules: Sequence[Rule] = ()
) -> Callable[..., Any]:
    """Takes the schema's arguments; `fall_back` gets a reason before them."""
    plans: dict[Any, Callable[..., Any]] = {}
    _all_plans.append(plans)

    def prepare(key: Any, *values: Any) -> Callable[..., Any]:
        if torch.jit.is_tracing():  # Sizes are then tensors, so no key is ever found again.
            decline("tracing")
        if knobs.runtime.interpret:
            decline("TRITON_INTERPRET is set")
        if is_compiling.get():
            decline("called from a signal handler or a finaliser")
        planning = Planning(operator, backend, rules, values)
        try:
            function = planning.function()
        except (KernelAssertionError, KernelCheckError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            _warn(operator.name, error)
            function = _failed
        if not planning.has_run:
            if len(plans) >= _MOST_PLANS:
                with contextlib.suppress(KeyError, RuntimeError):  # Another thread is at it too.
                    del plans[next(iter(plans))]
            plans[key] = function
        return function

    names: dict[str, Any] = {
        "name": operator.name, "plans": plans, "prepare": prepare, "fall_back": fall_back,
        "Stale": Stale, "Declined": Declined, "KernelAssertionError": KernelAssertionError,
        "observers": observers, "defaults": operator.defaults,
        "PLAIN": PLAIN_TENSORS, "is_lazy": torch_internals.is_lazy,
        "device_module": torch.get_device_module(backend.device_type),
    }  # fmt: skip
    exec(compile(_source(operator, backend), f"<gems {operator.name}>", "exec"), names)
    torch_internals.hide_from_dynamo(names["entry"].__code__)
    return names["entry"]


def set_fallback(entry: Callable[..., Any], fall_back: Callable[..., Any]) -> None:
    entry.__globals__["fall_back"] = fall_back


def _source(operator: Operator, backend: Backend) -> str:
    parameters, values, key = [], [], []
    for position, argument in enumerate(operator.arguments):
        variable = argument.name if argument.kwarg_only else f"a{position}"
        default = f"defaults[{argument.name!r}]" if argument.name in operator.defaults else None
        if argument.kwarg_only and "*" not in parameters:
            parameters.append("*")
        parameters.append(f"{variable}={default}" if default else variable)
        values.append(variable)
        key.append(_key_part(operator, backend, argument, variable))
    if not backend.is_cpu and not any("Tensor" in type_of(argument) for argument in operator.arguments):
        key.append("device_module.current_device()")
    return _TEMPLATE.format(
        parameters=", ".join(parameters), values=", ".join(values), key=", ".join(key) + ","
    )


def _key_part(operator: Operator, backend: Backend, argument: Argument, variable: str) -> str:
    """Python for all that a plan may assume about an argument."""
    kind, is_dynamic = type_of(argument), argument.name in operator.dynamic
    item = "item" if "List" in kind else variable
    if "Tensor" in kind:
        facts = [f"{item}.shape", f"{item}.stride()", f"{item}.dtype"]
        if not backend.is_cpu:
            facts += [f"{item}.get_device()", f"{item}.data_ptr() & 15"]
        if torch_internals.receives_lazy_tensors(operator.overload):
            facts.append(f"is_lazy({item})")
        if torch_internals.HAS_NAMED_TENSORS:
            facts.append(f"{item}.has_names()")
        part = f"(({', '.join(facts)}) if type({item}) in PLAIN else type({item}))"
    elif is_dynamic or "Generator" in kind:
        has_default = operator.defaults.get(argument.name) is not None
        part = f"({item} is defaults[{argument.name!r}] or type({item}))" if has_default else f"type({item})"
    else:
        # 1, 1.0 and True are equal, as are 0.0 and -0.0, and NaN equals nothing.
        part = f"repr({item})" if "number" in kind or "float" in kind else item
    if item == variable:
        return part
    items = f"tuple({variable})" if part == item else f"tuple([{part} for item in {variable}])"
    return f"({variable} is None or {items})" if kind.startswith("Optional") else items


def _failed(*values: Any) -> None:
    decline("kernel failed to compile")


_warned: set[str] = set()


def _warn(name: str, error: Exception) -> None:
    if name not in _warned:
        cause: BaseException = error
        while cause.__cause__ and isinstance(cause.__cause__, CompilationError):  # To the innermost function.
            cause = cause.__cause__
        message = (
            f"gems leaves {name} to torch, having failed to build a kernel: {type(cause).__name__}: {cause}"
        )
        warnings.warn(message, KernelWarning, stacklevel=4)
        _warned.add(name)
