"""Turns gems' kernels on and off."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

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
from .entry import make_entry, set_fallback
from .fallback import stock_fallback
from .planning import Planning
from .policy import Policy, Random
from .redirecting import Route, register_routes, routes_to

Devices = Iterable[str | torch.device] | str | torch.device | None


class _Registration(NamedTuple):
    backend: Backend
    name: str
    policy: Policy


class _Redirection(NamedTuple):
    overload: Overload
    routes: frozenset[Route]


_lock = fork_safe_lock()
_registered: dict[_Registration, torch.library.Library] = {}
_redirected: dict[_Redirection, torch.library.Library] = {}
_entries: dict[_Registration, Callable[..., Any]] = {}  # Kept, with their plans, for a later `enable`.
_retired: deque[object] = deque(maxlen=20_000)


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
    _switch_to(
        {
            _Registration(backend, name, policy)
            for backend, names in selection(only, unused, devices).items()
            for name in names
            if _is_ever_served(backend, name, policy)
        }
    )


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
    before = set(_registered)
    try:
        enable(only, unused, force=force, devices=devices, random=random)
        yield
    finally:
        _switch_to(before)


def registered_ops() -> list[str]:
    """The overloads that are registered now, such as "add.Tensor"."""
    with _lock:
        return sorted({registration.name for registration in _registered})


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


def _switch_to(wanted: set[_Registration]) -> None:
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        for registration in _registered.keys() - wanted:
            _retire(registration)
        for registration in wanted - _registered.keys():
            _register(registration)
        redirections = _redirections_of(wanted)
        for redirection in _redirected.keys() - redirections:
            _retired.append(torch_internals.composite_kernel_of(redirection.overload))
            torch_internals.unregister(_redirected.pop(redirection))
        for redirection in redirections - _redirected.keys():
            with _new_library() as library:
                register_routes(library, *redirection)
                _redirected[redirection] = library


def _redirections_of(registrations: set[_Registration]) -> set[_Redirection]:
    routes: dict[Overload, set[Route]] = {}
    for backend, name, policy in registrations:
        for route in routes_to(name, backend.device_type, policy):
            routes.setdefault(route.redirect.overload, set()).add(route)
    return {_Redirection(overload, frozenset(its_routes)) for overload, its_routes in routes.items()}


@contextmanager
def _new_library() -> Iterator[torch.library.Library]:
    library = torch.library.Library("aten", "IMPL")
    try:
        yield library
    except BaseException:  # Such as Ctrl-C: `disable` would not know of this kernel.
        torch_internals.unregister(library)
        raise


def _register(registration: _Registration) -> None:
    backend, name, _ = registration
    overload, entry = operators_of(backend)[name].overload, _entry(registration)
    with _new_library() as library:
        library.impl(overload, entry, backend.dispatch_key, allow_override=True)
        _registered[registration] = library


def _retire(registration: _Registration) -> None:
    """Another thread may be in the kernel, waiting for the GIL, and torch would free it under that thread."""
    backend, name, _ = registration
    _retired.append(torch_internals.kernel_of(operators_of(backend)[name].overload, backend.dispatch_key))
    torch_internals.unregister(_registered.pop(registration))


def _entry(registration: _Registration) -> Callable[..., Any]:
    backend, name, policy = registration
    operator = operators_of(backend)[name]
    fall_back = stock_fallback(operator, backend.dispatch_key)
    if registration in _entries:  # Another package may have added or removed a kernel meanwhile.
        set_fallback(_entries[registration], fall_back)
    else:
        rules = [] if policy.is_forced else rules_for(backend, name, operator.family)
        _entries[registration] = make_entry(Planning(policy.restricted(operator), backend, rules), fall_back)
    return _entries[registration]
