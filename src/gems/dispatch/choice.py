"""What `enable`'s arguments come to: the overloads to register, and why each other one is left out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

import torch

from ..backends.backend import Backend
from ..backends.defaults import rules_for
from ..backends.selection import backend_for, selected_backend
from ..backends.tiles import tables_of
from ..interop import torch_internals
from .catalogue import operators_of
from .names import Names, listed, overloads_named, select
from .native.availability import why_not_native
from .policy import Policy, Random, is_seeded
from .registration import Registration

Devices = Iterable[str | torch.device] | str | torch.device | None
Force = bool | Names

NO_KERNEL = "gems has no kernel"
NOT_ENABLED = "gems is not enabled"
NOT_SELECTED = "left out by `only` or `unused`"
KEEPS_SEEDS = "left to torch, to keep a seed's numbers"
BY_DEFAULT = "left to torch by default"
HAS_PYTHON_OVERRIDE = "torch overrides it from Python"

_REMEDIES = {BY_DEFAULT: " (`force` takes such ops)", KEEPS_SEEDS: ' (`random="fast"` takes such ops)'}


@dataclass
class Choice:
    registrations: set[Registration] = field(default_factory=set)
    left_out: dict[tuple[Backend, str], str] = field(default_factory=dict)  # The reason, by overload.
    warnings: list[str] = field(default_factory=list)  # About arguments that have no effect.


def choose(only: Names, unused: Names, force: Force, devices: Devices, random: Random | None) -> Choice:
    only = None if only is None else listed(only)
    forced_names = listed(force) if isinstance(force, Iterable) else []
    general = Policy.of(not isinstance(force, Iterable) and bool(force), random)
    selected = selection(only, unused, devices)
    choice = Choice()
    for backend, names in selected.items():
        forced = overloads_named(backend, forced_names)
        policies = {name: general._replace(is_forced=True) if name in forced else general for name in names}
        _add(choice, backend, policies)
    if lacking := [name for name in only or () if not any(overloads_named(each, name) for each in selected)]:
        choice.warnings.append(f"{NO_KERNEL} for {', '.join(map(repr, lacking))}, which `only` names")
    if only is None or len(only) > len(lacking):  # `only=()` asks for nothing, and gets it in silence.
        choice.warnings += _idle_arguments(choice, selected, forced_names, may_hint_at_seeds=random is None)
    return choice


def selection(only: Names, unused: Names, devices: Devices) -> dict[Backend, set[str]]:
    """The overloads that `enable`'s arguments name, on each device's backend."""
    if isinstance(devices, str | torch.device):
        devices = [devices]
    only, unused = (None if each is None else listed(each) for each in (only, unused or None))
    backends = [selected_backend()] if devices is None else list(map(backend_for, devices))
    for backend in backends:
        tables_of(backend)  # A malformed table raises here, rather than failing each op's plan.
    return {backend: select(backend, only, unused) for backend in backends}


def _add(choice: Choice, backend: Backend, policies: dict[str, Policy]) -> None:
    reasons = dict.fromkeys(operators_of(backend), NOT_SELECTED) | {
        name: _why_never_served(backend, name, policy) for name, policy in policies.items()
    }
    is_native = None in reasons.values() and why_not_native(backend) is None
    for name, reason in reasons.items():
        if reason is None and not is_native and _has_python_override(backend, name):
            reason = HAS_PYTHON_OVERRIDE
        if reason is None:
            choice.registrations.add(Registration(backend, name, policies[name], is_native))
        else:
            choice.left_out[backend, name] = reason


@cache
def _why_never_served(backend: Backend, name: str, policy: Policy) -> str | None:
    operator = operators_of(backend)[name]
    if not policy.allows(operator):
        return KEEPS_SEEDS
    if policy.is_forced or any(rule.serve for rule in rules_for(backend, name, operator.family)):
        return None
    return BY_DEFAULT


def _has_python_override(backend: Backend, name: str) -> bool:
    """torch keeps one Python function for each overload and key, so gems' would replace its own for good."""
    return torch_internals.has_native_dsl_override(operators_of(backend)[name].overload, backend.dispatch_key)


def _idle_arguments(
    choice: Choice, selected: dict[Backend, set[str]], forced_names: list[str], may_hint_at_seeds: bool
) -> Iterator[str]:
    if not choice.registrations:
        reasons = {choice.left_out[backend, name] for backend, names in selected.items() for name in names}
        yield f"gems registers no op: {_explained(reasons or {'the arguments select none'})}"
        return
    for name in forced_names:
        overloads = [(backend, each) for backend in selected for each in overloads_named(backend, name)]
        left_out = {each: choice.left_out[each] for each in overloads if each in choice.left_out}
        keeps_draws = any(
            reason == KEEPS_SEEDS and is_seeded(operators_of(backend)[each].overload)
            for (backend, each), reason in left_out.items()
        )
        if len(left_out) == len(overloads):
            yield f"forcing {name!r} has no effect: {_explained(set(left_out.values()) or {NO_KERNEL})}"
        elif keeps_draws and may_hint_at_seeds:
            yield f"forcing {name!r} has no effect on its draws: {_explained({KEEPS_SEEDS})}"


def _explained(reasons: set[str]) -> str:
    return "; ".join(reason + _REMEDIES.get(reason, "") for reason in sorted(reasons))
