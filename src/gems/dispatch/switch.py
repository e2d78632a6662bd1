"""Turns gems' kernels on and off."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import torch
from triton import knobs

from ..backends.backend import Backend
from ..backends.defaults import rules_for
from ..backends.selection import backend_for, selected_backend
from ..backends.tiles import tables_of
from ..interop import torch_internals
from ..interop.torch_internals import Overload
from ..runtime.locks import fork_safe_lock
from ..warning import KernelWarning
from .catalogue import Names, operators_of, select
from .native.availability import why_not_native
from .policy import Policy, Random
from .redirecting import Route, register_routes, routes_to
from .registration import Registration, Shield, Undo, new_library, retired, shields_for

Devices = Iterable[str | torch.device] | str | torch.device | None


class _Redirection(NamedTuple):
    overload: Overload
    routes: frozenset[Route]

    def register(self) -> Undo:
        with new_library() as library:
            register_routes(library, self.overload, self.routes)

        def undo() -> None:
            retired.append(torch_internals.composite_kernel_of(self.overload))
            torch_internals.unregister(library)

        return undo


_lock = fork_safe_lock()
_in_force: dict[Registration | _Redirection | Shield, Undo] = {}


def enable(
    only: Names = None,
    unused: Names = None,
    *,
    force: bool = False,
    devices: Devices = None,
    random: Random | None = None,
) -> None:
    """Registers gems' kernels, in place of those that an earlier call registered.

    `only` and `unused` name ops ("add") or overloads ("add.Tensor"). Without `force`, or
    `GEMS_FORCE=1`, the calls on which torch is faster stay with torch.

    With `random="torch"` a seed gives the numbers that it gives in stock torch. With "fast" it gives others,
    from gems' own kernels. The default is "fast" if gems is forced, and otherwise "torch".
    """
    policy = Policy.of(force, random)
    if knobs.runtime.interpret:  # Even Triton's own functions can then not be compiled.
        warnings.warn("gems leaves every op to torch while TRITON_INTERPRET is set", KernelWarning, 2)
        only = ()
    wanted = set()
    for backend, names in selection(only, unused, devices).items():
        served = [name for name in names if _is_ever_served(backend, name, policy)]
        is_native = bool(served) and why_not_native(backend) is None
        if not is_native:
            served = [name for name in served if not _has_python_override(backend, name)]
        wanted |= {Registration(backend, name, policy, is_native) for name in served}
    _switch_to(wanted)


def disable() -> None:
    """Restores stock torch."""
    _switch_to(set())


@contextmanager
def use_gems(
    only: Names = None,
    unused: Names = None,
    force: bool = False,
    *,
    devices: Devices = None,
    random: Random | None = None,
) -> Iterator[None]:
    """`enable` for the length of a block, after which what was registered before is back."""
    before = _registrations()
    try:
        enable(only, unused, force=force, devices=devices, random=random)
        yield
    finally:
        _switch_to(before)


def registered_ops() -> list[str]:
    """The overloads that are registered now, such as "add.Tensor"."""
    return sorted({registration.name for registration in _registrations()})


def selection(only: Names, unused: Names, devices: Devices) -> dict[Backend, set[str]]:
    """The overloads that `enable`'s arguments name, on each device's backend."""
    if isinstance(devices, str | torch.device):
        devices = [devices]
    only, unused = (each if each is None or isinstance(each, str) else list(each) for each in (only, unused))
    backends = [selected_backend()] if devices is None else list(map(backend_for, devices))
    for backend in backends:
        tables_of(backend)  # A malformed table raises here, rather than failing each op's plan.
    return {backend: select(backend, only, unused) for backend in backends}


@cache
def _is_ever_served(backend: Backend, name: str, policy: Policy) -> bool:
    operator = operators_of(backend)[name]
    return policy.allows(operator) and (
        policy.is_forced or any(rule.serve for rule in rules_for(backend, name, operator.family))
    )


def _has_python_override(backend: Backend, name: str) -> bool:
    """torch keeps one Python function for each overload and key, so gems' would replace its own for good."""
    return torch_internals.has_native_dsl_override(operators_of(backend)[name].overload, backend.dispatch_key)


def _registrations() -> set[Registration]:
    with _lock:
        return {each for each in _in_force if isinstance(each, Registration)}


def _switch_to(registrations: set[Registration]) -> None:
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        wanted: list[Registration | _Redirection | Shield]
        wanted = [*shields_for(registrations), *registrations, *_redirections_of(registrations)]
        for each in _in_force.keys() - wanted:
            _in_force.pop(each)()
        for each in wanted:
            if each not in _in_force:
                _in_force[each] = each.register()


def _redirections_of(registrations: set[Registration]) -> set[_Redirection]:
    routes: dict[Overload, set[Route]] = {}
    for backend, name, policy, _ in registrations:
        for route in routes_to(name, backend.device_type, policy):
            routes.setdefault(route.redirect.overload, set()).add(route)
    return {_Redirection(overload, frozenset(its_routes)) for overload, its_routes in routes.items()}
