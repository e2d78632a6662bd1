"""Turns gems' kernels on and off."""

import os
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
from ..runtime.locks import fork_safe_lock
from ..warning import KernelWarning
from .catalogue import Names, operators_of, select
from .entry import make_entry, set_fallback
from .fallback import stock_fallback
from .redirecting import register_redirects

Devices = Iterable[str | torch.device] | str | torch.device | None


class _Registration(NamedTuple):
    backend: Backend
    name: str
    is_forced: bool


_lock = fork_safe_lock()
_registered: dict[_Registration, torch.library.Library] = {}
_entries: dict[_Registration, Callable[..., Any]] = {}  # Kept, with their plans, for a later `enable`.
_retired: deque[object] = deque(maxlen=20_000)


def enable(only: Names = None, unused: Names = None, *, force: bool = False, devices: Devices = None) -> None:
    """Registers gems' kernels, in place of those that an earlier call registered.

    `only` and `unused` name ops ("add") or overloads ("add.Tensor"). Without `force`, or
    `GEMS_FORCE=1`, the calls on which torch is faster stay with torch.
    """
    force = force or _is_forced_by_environment()
    if knobs.runtime.interpret:  # Even Triton's own functions can then not be compiled.
        warnings.warn("gems leaves every op to torch while TRITON_INTERPRET is set", KernelWarning, 2)
        only = ()
    _switch_to(
        {
            _Registration(backend, name, force)
            for backend, names in selection(only, unused, devices).items()
            for name in names
            if force or _is_ever_served(backend, name)
        }
    )


def disable() -> None:
    """Restores stock torch."""
    _switch_to(set())


@contextmanager
def use_gems(
    only: Names = None, unused: Names = None, force: bool = False, *, devices: Devices = None
) -> Iterator[None]:
    """`enable` for the length of a block, after which what was registered before is back."""
    before = set(_registered)
    try:
        enable(only, unused, force=force, devices=devices)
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


def _is_forced_by_environment() -> bool:
    value = os.environ.get("GEMS_FORCE", "").strip().lower()
    if value not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise ValueError(f"GEMS_FORCE is {value!r}; it must be 1 or 0")
    return value in ("1", "true", "yes", "on")


@cache
def _is_ever_served(backend: Backend, name: str) -> bool:
    return any(rule.serve for rule in rules_for(backend, name, operators_of(backend)[name].family))


def _switch_to(wanted: set[_Registration]) -> None:
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        for registration in _registered.keys() - wanted:
            _retire(registration)
        for registration in wanted - _registered.keys():
            _register(registration)


def _register(registration: _Registration) -> None:
    backend, name, _ = registration
    entry, library = _entry(registration), torch.library.Library("aten", "IMPL")
    overload = operators_of(backend)[name].overload
    try:
        library.impl(overload, entry, backend.dispatch_key, allow_override=True)
        register_redirects(library, backend, name)
    except BaseException:  # Such as Ctrl-C: `disable` would not know of this kernel.
        torch_internals.unregister(library)
        raise
    _registered[registration] = library


def _retire(registration: _Registration) -> None:
    """Another thread may be in the kernel, waiting for the GIL, and torch would free it under that thread."""
    backend, name, _ = registration
    _retired.append(torch_internals.kernel_of(operators_of(backend)[name].overload, backend.dispatch_key))
    torch_internals.unregister(_registered.pop(registration))


def _entry(registration: _Registration) -> Callable[..., Any]:
    backend, name, is_forced = registration
    operator = operators_of(backend)[name]
    fall_back = stock_fallback(operator, backend.dispatch_key)
    if registration in _entries:  # Another package may have added or removed a kernel meanwhile.
        set_fallback(_entries[registration], fall_back)
    else:
        rules = [] if is_forced else rules_for(backend, name, operator.family)
        _entries[registration] = make_entry(operator, backend, fall_back, rules)
    return _entries[registration]
