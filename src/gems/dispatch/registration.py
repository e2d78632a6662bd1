"""Puts one overload's entry into torch's dispatcher: the native one if it can be, else the Python one."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch

from ..backends.backend import Backend
from ..backends.defaults import rules_for
from ..environment import is_switched_on
from ..interop import torch_internals
from .catalogue import operators_of
from .entry import make_entry, set_fallback
from .fallback import stock_fallback
from .native.availability import why_not_native
from .planning import Planning
from .policy import Policy
from .registry import find_overload

Undo = Callable[[], None]

# Another thread may be in a Python kernel, waiting for the GIL, and torch would free it under that thread.
retired: deque[object] = deque(maxlen=20_000)

# torch's kernels for these call other ops while they hold the generator's lock. If such an op waited for the
# GIL, to be planned, it would deadlock with a thread that holds the GIL and waits for that lock, as
# `get_rng_state` does.
_CALL_OPS_UNDER_A_LOCK = ("_sample_dirichlet",)


class Registration(NamedTuple):
    backend: Backend
    name: str
    policy: Policy
    is_native: bool

    def register(self) -> Undo:
        overload, key = operators_of(self.backend)[self.name].overload, self.backend.dispatch_key
        has_stock_kernel = torch_internals.runs_on(overload, key)
        if self.is_native and has_stock_kernel:
            return _native_entry(self).register()
        stock = torch_internals.kernel_of(overload, key) if has_stock_kernel else None
        entry = _python_entry(self)
        # Another package may have added or removed a kernel since the last time.
        set_fallback(entry, stock_fallback(_planning(self).operator, key, stock))
        with new_library() as library:
            library.impl(overload, entry, key, allow_override=True)

        def undo() -> None:
            retired.append(torch_internals.kernel_of(overload, key))
            torch_internals.unregister(library)
            torch_internals.forget_dispatch(overload)

        return undo


class Shield(NamedTuple):
    """Keeps gems out of all that one stock CPU kernel calls."""

    name: str

    def register(self) -> Undo:
        return _shield(self.name).register()


class MemoryReuse(NamedTuple):
    """Large CPU tensors come from an arena, whoever computes them."""

    def register(self) -> Undo:
        from .native.allocator import open_arena  # Not before its trial.

        return open_arena()


def reuses_memory(backend: Backend) -> bool:
    return (
        backend.is_cpu and is_switched_on("GEMS_REUSE_MEMORY", default=True) and not why_not_native(backend)
    )


def companions_of(registrations: set[Registration]) -> list[Shield | MemoryReuse]:
    """What is put in force beside the ops, as long as a CPU has a native entry."""
    cpu = next((each.backend for each in registrations if each.is_native and each.backend.is_cpu), None)
    if cpu is None:
        return []
    return [*map(Shield, _CALL_OPS_UNDER_A_LOCK), *([MemoryReuse()] if reuses_memory(cpu) else [])]


@contextmanager
def new_library() -> Iterator[torch.library.Library]:
    library = torch.library.Library("aten", "IMPL")
    try:
        yield library
    except BaseException:  # Such as Ctrl-C: `disable` would not know of this kernel.
        torch_internals.unregister(library)
        raise


# Entries are kept, with their plans, for a later `enable`.


@cache
def _planning(registration: Registration) -> Planning:
    backend, name, policy, _ = registration
    operator = operators_of(backend)[name]
    rules_on = cache(lambda device: rules_for(backend, name, operator.family))
    return Planning(policy.restricted(operator), backend, None if policy.is_forced else rules_on)


@cache
def _python_entry(registration: Registration) -> Callable[..., Any]:
    return make_entry(_planning(registration))


@cache
def _native_entry(registration: Registration) -> Any:
    from .native.entry import NativeEntry  # Not before its trial.

    planning = _planning(registration)
    return NativeEntry(planning.operator.overload, registration.backend.device_type, planning)


@cache
def _shield(name: str) -> Any:
    from .native.entry import NativeEntry

    overload = find_overload(name)
    assert overload
    return NativeEntry(overload, "cpu")
