"""A plan: the allocations and launches that serve every call of one signature, as lines of Python.

An op's planner runs once for the signature, on `Array`s, and what it does is recorded here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch

from ..backends.backend import Backend
from ..backends.launching import Launcher
from ..interop import torch_internals
from ..meta.array import Array, Buffer, Strides
from ..meta.declining import decline, require
from ..meta.dtypes import ALL, name_of
from ..meta.shapes import contiguous_strides

T = TypeVar("T")

active: ContextVar[Plan] = ContextVar("plan")


class Stale(Exception):
    """A setting of torch's has changed since the plan was made."""


@dataclass(frozen=True)
class Deferred:
    """A Python value that is known only when the plan runs."""

    source: str


@cache
def launcher_of(backend: Backend) -> Launcher:
    return backend.launcher()


class Plan:
    def __init__(self, backend: Backend, device: torch.device) -> None:
        self.backend, self.device = backend, device
        self.names: dict[str, Any] = {}
        self.settings: list[str] = []  # Checked first, also by a plan that declines.
        self.guards: list[str] = []  # Checked before any step.
        self.steps: list[str | Buffer] = []  # A buffer stands for its allocation.
        self.layouts: dict[Buffer, Array] = {}  # Of the tensor that holds each buffer.
        self.addressed: dict[Buffer, None] = {}
        self.may_coincide: set[tuple[Buffer, Buffer]] = set()
        self.run_pending: Callable[[], None] = lambda: None
        self._count = 0

    def bind(self, value: object) -> str:
        name = f"_{len(self.names)}"
        self.names[name] = value
        return name

    def new_name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def add_buffer(
        self, buffer: Buffer, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
    ) -> Array:
        require(dtype in ALL and dtype not in self.backend.missing_dtypes, f"dtype {name_of(dtype)}")
        self.layouts[buffer] = Array(buffer, tuple(shape), Strides(strides), dtype)
        return self.layouts[buffer]

    def address(self, array: Array) -> str:
        assert array.buffer
        require(not array.buffer.is_on_host, "tensors on several devices")
        self.addressed[array.buffer] = None
        base = f"{array.buffer.tensor}_at"
        return f"{base} + {self.bind(array.offset * array.dtype.itemsize)}" if array.offset else base

    def tensor(self, array: Array) -> str:
        """Python that yields `array` as a tensor."""
        assert array.buffer
        whole, source = self.layouts[array.buffer], array.buffer.tensor
        if whole.dtype != array.dtype:
            source = f"{source}.view({self.bind(array.dtype)})"
        if (whole.shape, whole.strides, 0) == (array.shape, array.strides, array.offset):
            return source
        layout = self.bind((array.shape, tuple(array.strides), array.offset))
        return f"{self.bind(torch_internals.reinterpret)}({source}, *{layout})"

    def spell(self, value: Any) -> str:
        if isinstance(value, Array):
            return self.tensor(value)
        if isinstance(value, Deferred):
            return value.source
        if isinstance(value, list):
            return f"[{', '.join(map(self.spell, value))}]"
        if isinstance(value, tuple):
            return f"({''.join(self.spell(item) + ', ' for item in value)})"
        return self.bind(value)

    def call(self, function: Callable[..., Any], *arguments: Any) -> str:
        return f"{self.bind(function)}({', '.join(map(self.spell, arguments))})"

    def decline_if(self, condition: str, reason: str) -> None:
        self.guards.append(f"if {condition}: {self.call(decline, reason)}")


def on_cpu() -> bool:
    """For the few ops whose results torch itself defines by device."""
    return active.get().backend.is_cpu


def guard_setting(read: Callable[[], T]) -> T:
    """One of torch's global settings. The plan is made again when it changes."""
    plan, value = active.get(), read()
    line = f"if {plan.call(read)} != {plan.bind(value)}: raise {plan.bind(Stale)}"
    plan.settings.append(line)
    return value


def default_dtype() -> torch.dtype:
    return guard_setting(torch.get_default_dtype)


def empty(shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] | None = None) -> Array:
    require(min(shape, default=0) >= 0)
    plan = active.get()
    buffer = Buffer(plan.new_name("t"), is_argument=False)
    plan.steps.append(buffer)
    return plan.add_buffer(buffer, shape, contiguous_strides(shape) if strides is None else strides, dtype)


def host_call(function: Callable[..., Any], *arguments: Any) -> Deferred:
    """Calls `function` at this point of every run, with tensors for arrays."""
    plan = active.get()
    name = plan.new_name("v")
    plan.steps.append(f"{name} = {plan.call(function, *arguments)}")
    return Deferred(name)


def read_to_host(array: Array) -> Any:
    """The values, as `tolist` gives them, for a planner whose shapes depend on data.

    What was planned so far runs now, and the call is planned anew each time.
    """
    plan, values = active.get(), host_call(torch.Tensor.tolist, array)
    plan.run_pending()
    return plan.names[values.source]


def require_own_device(
    layout: torch.layout | None = None, device: torch.device | None = None, pin_memory: bool | None = None
) -> None:
    """For a constructor's options: they must ask for a plain tensor on the call's device."""
    own = active.get().device
    require(layout in (None, torch.strided), "layout")
    require(not pin_memory, "pinned memory")
    require(device in (None, own, torch.device(own.type)), "tensors on several devices")
