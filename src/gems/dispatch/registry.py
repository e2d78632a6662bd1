"""The table of operators: for each overload, the planner that serves it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from typing import Any, TypeVar

import torch

from ..interop import torch_internals
from ..interop.torch_internals import Argument, Overload, arguments_of, type_of
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import ALL, name_of
from ..plan.builder import active
from ..templates.outputs import OutCheck, deliver

Planner = Callable[..., Any]
P = TypeVar("P", bound=Planner)

_ENUMS: dict[str, dict[int, Any]] = {
    "ScalarType": {4: torch.int64},
    "MemoryFormat": {0: torch.contiguous_format},
    "Layout": {0: torch.strided},
}


@dataclass(frozen=True)
class Operator:
    name: str  # Such as "add.Tensor".
    overload: Overload
    planner: Planner
    module: str
    dtypes: frozenset[torch.dtype]
    dynamic: frozenset[str]  # Arguments that the planner gets as `Number`s.
    unread: frozenset[str] = frozenset()  # Tensors that it ignores, which may be of any dtype.

    @property
    def family(self) -> str:
        """A vendor's override is in the family of the op that it replaces."""
        return operators.get(self.name, self).module.removeprefix("gems.ops.").partition(".")[0]

    @cached_property
    def arguments(self) -> list[Argument]:
        return arguments_of(self.overload)

    @cached_property
    def keywords(self) -> list[str]:
        return [each.name for each in self.arguments if each.kwarg_only]

    @cached_property
    def tensor_positions(self) -> list[int]:
        return [position for position, each in enumerate(self.arguments) if type_of(each) == "Tensor"]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {each.name: _default_of(each) for each in self.arguments if each.has_default_value()}

    def plan(self, values: Sequence[Any]) -> Any:
        return self.apply(self.planner, values)

    def apply(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Passes a value for each argument, by keyword where the schema asks for that."""
        pairs = list(zip(self.arguments, values, strict=True))
        return function(
            *(value for argument, value in pairs if not argument.kwarg_only),
            **{argument.name: value for argument, value in pairs if argument.kwarg_only},
        )


operators: dict[str, Operator] = {}
overrides: dict[str, dict[str, Operator]] = {}  # By vendor.


def operator_for(name: str, vendor: str) -> Operator:
    return overrides.get(vendor, {}).get(name) or operators[name]


def op(
    *names: str,
    dtypes: frozenset[torch.dtype] = ALL,
    dynamic: Collection[str] = (),
    out: bool | OutCheck = True,
    vendor: str | None = None,
    unread: Collection[str] = (),
) -> Callable[[P], P]:
    """Declares the planner of these overloads ("mm" means "mm.default") and of their `out=` forms.

    It takes the schema's arguments, with `Array`s for tensors. `dtypes` are those allowed for the
    first tensor. A number is part of the plan's signature unless `dynamic` names its argument.
    `out` is False to leave the `out=` forms to torch, or a check from `outputs` that declines some calls.
    """

    def declare(planner: P) -> P:
        checked = _checking_first_dtype(planner, dtypes)
        shared = planner.__module__, dtypes, frozenset(dynamic), frozenset(unread)
        for overload in filter(None, map(find_overload, names)):
            forms = {overload: checked}
            if out and (variant := _out_variant(overload)):
                forms[variant] = _writing_to(variant, checked, out if callable(out) else None)
            for form, its_planner in forms.items():
                add(Operator(name_for(form), form, its_planner, *shared), vendor)
        return planner

    return declare


def add(operator: Operator, vendor: str | None = None) -> None:
    table = overrides.setdefault(vendor, {}) if vendor else operators
    if torch_internals.is_composite_implicit(operator.overload):
        raise ValueError(f"{operator.name} is composite: a kernel registered over it would lose gradients")
    if operator.name in table:
        raise ValueError(f"{operator.name} is already declared in {table[operator.name].module}")
    table[operator.name] = operator


def call(name: str, *arguments: Any, **named: Any) -> Any:
    """Plans another op as a part of this one."""
    operator = operator_for(name if "." in name else f"{name}.default", active.get().backend.name)
    names = [argument.name for argument in operator.arguments]
    given = operator.defaults | dict(zip(names, arguments, strict=False)) | named
    return operator.plan([given[name] for name in names])


def find_overload(name: str) -> Overload | None:
    """None where the installed torch lacks it."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


def dispatched_overloads_of(packet_name: str) -> Iterator[Overload]:
    packet = getattr(torch.ops.aten, packet_name, None)
    overloads = (getattr(packet, name) for name in (packet.overloads() if packet else ()))
    return filter(torch_internals.is_dispatched, overloads)


def overloads_of(packet_name: str) -> Iterator[Overload]:
    """Those of an op that a kernel may be registered for."""
    return filterfalse(torch_internals.is_composite_implicit, dispatched_overloads_of(packet_name))


def name_for(overload: Overload) -> str:
    return overload.__name__


def _default_of(argument: Argument) -> Any:
    kind = type_of(argument).removeprefix("Optional[").removesuffix("]")
    return _ENUMS[kind].get(argument.default_value) if kind in _ENUMS else argument.default_value  # type: ignore[arg-type]


def _checking_first_dtype(planner: Planner, dtypes: frozenset[torch.dtype]) -> Planner:
    def checked(*arguments: Any, **named: Any) -> Any:
        if first := next((argument for argument in arguments if isinstance(argument, Array)), None):
            require(first.dtype in dtypes, f"dtype {name_of(first.dtype)}")
        return planner(*arguments, **named)

    return checked


def _out_variant(overload: Overload) -> Overload | None:
    """Those that torch generates only call the functional form and copy, so they are left alone."""

    def inputs(form: Overload) -> list[tuple[str, str]]:
        return [(each.name, type_of(each)) for each in arguments_of(form) if not each.is_out]

    for candidate in overloads_of(overload.overloadpacket.__name__):
        is_out = candidate is not overload and any(each.is_out for each in arguments_of(candidate))
        if is_out and inputs(candidate) == inputs(overload) and torch.Tag.generated not in candidate.tags:
            return candidate
    return None


def _writing_to(variant: Overload, planner: Planner, check: OutCheck | None) -> Planner:
    out_names = [argument.name for argument in arguments_of(variant) if argument.is_out]

    def store(result: Array, out: Array) -> Array:
        if check:
            check(result, out)
        return deliver(result, out)

    def plan_out(*arguments: Any, **named: Any) -> Any:
        outs = [named.pop(name) for name in out_names]
        results = planner(*arguments, **named)
        return store(results, outs[0]) if len(outs) == 1 else tuple(map(store, results, outs))

    return plan_out
