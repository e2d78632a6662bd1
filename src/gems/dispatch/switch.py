"""Turns gems' kernels on and off."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from triton import knobs

from ..backends.backend import Backend
from ..interop import torch_internals
from ..interop.torch_internals import Overload
from ..runtime.locks import fork_safe_lock
from ..warning import KernelWarning
from .catalogue import operators_of
from .choice import NO_KERNEL, NOT_ENABLED, Choice, Devices, Force, choose
from .names import Names
from .policy import Random
from .redirecting import Route, register_routes, routes_to
from .registration import MemoryReuse, Registration, Shield, Undo, companions_of, new_library, retired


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


@dataclass
class Pin:
    has_refused: bool = False  # Whether a switch has been asked for since.


_lock = fork_safe_lock()
_pin: Pin | None = None
_in_force: dict[Registration | _Redirection | Shield | MemoryReuse, Undo] = {}
_left_out: dict[tuple[Backend, str], str] = {}  # Of the choice that is in force.


def enable(
    only: Names = None,
    unused: Names = None,
    *,
    force: Force = False,
    devices: Devices = None,
    random: Random | None = None,
) -> None:
    """Registers gems' kernels, in place of those that an earlier call registered.

    `only`, `unused` and `force` name functions of torch ("layer_norm"), families ("norms"), ops ("add") or
    overloads ("add.Tensor"). The calls on which torch is faster stay with torch, but for the ops that `force`
    names. `force=True`, or `GEMS_FORCE=1`, forces all.

    With `random="torch"` a seed gives the numbers that it gives in stock torch. With "fast" it gives others,
    from gems' own kernels. The default is "fast" if all ops are forced, and otherwise "torch".
    """
    _switch_to(_choose_and_warn(only, unused, force, devices, random, stacklevel=3))


def disable() -> None:
    """Restores stock torch."""
    _switch_to(Choice())


@contextmanager
def use_gems(
    only: Names = None,
    unused: Names = None,
    force: Force = False,
    *,
    devices: Devices = None,
    random: Random | None = None,
) -> Iterator[None]:
    """`enable` for the length of a block, after which what was registered before is back."""
    before = Choice(_registrations(), _left_out)
    try:
        _switch_to(_choose_and_warn(only, unused, force, devices, random, stacklevel=4))
        yield
    finally:
        _switch_to(before)


def registered_ops() -> list[str]:
    """The overloads that are registered now, such as "add.Tensor"."""
    return sorted({registration.name for registration in _registrations()})


def pin() -> Pin:
    """Keeps what is registered now until the process ends, whatever the program asks for."""
    global _pin
    _pin = Pin()
    return _pin


def why_not_reached(backend: Backend, name: str) -> str:
    """Why a call of this overload did not come to gems at all."""
    if reason := _left_out.get((backend, name)):
        return reason
    # A registered overload is missed by tensors of another kind, such as sparse ones.
    if name not in operators_of(backend) or any(each.backend == backend for each in _registrations()):
        return NO_KERNEL
    return NOT_ENABLED


def _choose_and_warn(
    only: Names, unused: Names, force: Force, devices: Devices, random: Random | None, stacklevel: int
) -> Choice:
    if _pin:
        return Choice()
    if knobs.runtime.interpret:  # Even Triton's own functions can then not be compiled.
        warnings.warn(
            "gems leaves every op to torch while TRITON_INTERPRET is set", KernelWarning, stacklevel
        )
        only = ()
    choice = choose(only, unused, force, devices, random)
    for message in choice.warnings:
        warnings.warn(message, stacklevel=stacklevel)
    return choice


def _registrations() -> set[Registration]:
    with _lock:
        return {each for each in _in_force if isinstance(each, Registration)}


def _switch_to(choice: Choice) -> None:
    global _left_out
    if _pin:
        _pin.has_refused = True
        return
    registrations = choice.registrations
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        wanted: list[Registration | _Redirection | Shield | MemoryReuse]
        wanted = [*companions_of(registrations), *registrations, *_redirections_of(registrations)]
        _left_out = choice.left_out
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
