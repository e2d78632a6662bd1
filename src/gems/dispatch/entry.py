"""The Python entry of an overload: find the plan for this signature, and run it in Python.

It serves plug-in vendors, the fused ops, and whatever the native entry cannot. Its cost is most of what a
small op takes, so it is written out for each schema.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..backends.backend import Backend
from ..interop import torch_internals
from ..interop.torch_internals import Argument, type_of
from ..meta.declining import Declined, decline
from ..plan.python_runner import PythonRunner, Stale
from ..runtime.errors import KernelAssertionError
from .arguments import PLAIN_TENSORS, describe
from .failures import plan_or_warn, require_compiler
from .planning import Planning
from .recording import recorders
from .registry import Operator

# For each overload. It bounds the memory of a program whose shapes never repeat.
_MOST_PLANS = 1024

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
        for recorder in recorders:
            recorder(name, None)
        return result
    for recorder in recorders:
        recorder(name, reason)
    return fall_back(reason, {values})
"""


_all_plans: list[dict[Any, Any]] = []
on_forgetting: list[Callable[[], None]] = []  # For plans that are kept elsewhere.


def forget_plans() -> None:
    """Makes every call plan again, as after a change to the tile tables."""
    for plans in _all_plans:
        plans.clear()
    for forget in on_forgetting:
        forget()


def make_entry(planning: Planning, fall_back: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Takes the schema's arguments. `fall_back` gets a reason before them, and may be set later."""
    operator, backend = planning.operator, planning.backend
    plans: dict[Any, Callable[..., Any]] = {}
    _all_plans.append(plans)

    def prepare(key: Any, *values: Any) -> Callable[..., Any]:
        if torch.jit.is_tracing():  # Sizes are then tensors, so no key is ever found again.
            decline("tracing")
        require_compiler()
        runner, arguments = PythonRunner(backend, len(values)), describe(operator, values, backend)
        function = runner.function(plan_or_warn(planning, arguments, partial(runner.run_now, values)))
        if not runner.has_run:
            if len(plans) >= _MOST_PLANS:
                with contextlib.suppress(KeyError, RuntimeError):  # Another thread is at it too.
                    del plans[next(iter(plans))]
            plans[key] = function
        return function

    names: dict[str, Any] = {
        "name": operator.name, "plans": plans, "prepare": prepare, "fall_back": fall_back,
        "Stale": Stale, "Declined": Declined, "KernelAssertionError": KernelAssertionError,
        "recorders": recorders, "defaults": operator.defaults,
        "PLAIN": PLAIN_TENSORS, "is_lazy": torch_internals.is_lazy,
        "has_private_format": backend.has_private_format,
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
    if not backend.is_cpu and not operator.tensor_positions:
        key.append("device_module.current_device()")
    return _TEMPLATE.format(
        parameters=", ".join(parameters), values=", ".join(values), key=", ".join(key) + ","
    )


def _key_part(operator: Operator, backend: Backend, argument: Argument, variable: str) -> str:
    """Python for all that a plan may assume about an argument."""
    kind, is_dynamic = type_of(argument), argument.name in operator.dynamic
    # torch's dispatcher brings only CPU tensors to a CPU's entry. The fused ops' shortcut may bring any.
    is_called_directly = operator.overload.namespace != "aten"
    item = "item" if "List" in kind else variable
    if "Tensor" in kind:
        facts = [f"{item}.shape", f"{item}.stride()", f"{item}.dtype"]
        if not backend.is_cpu:
            facts += [f"{item}.device", f"{item}.data_ptr() & 15"]
        elif is_called_directly:
            facts.append(f"{item}.is_cpu")
        if backend.has_private_format:
            facts.append(f"has_private_format({item})")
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
