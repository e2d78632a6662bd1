"""What a planner calls to build a plan.

An op's planner runs once for a signature, on `Array`s, and what it does is recorded in the active builder.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch

from ..backends.backend import Backend
from ..backends.launching import Launcher
from ..meta.array import Array, Buffer, Strides
from ..meta.declining import require
from ..meta.dtypes import ALL, name_of
from ..meta.shapes import contiguous_strides
from .memory import memory_guards, with_frees
from .steps import (
    Alias,
    Allocate,
    BumpVersion,
    DrawSeed,
    Guard,
    HostCall,
    Launch,
    Plan,
    Resize,
    Setting,
    Step,
    StorageSize,
    TorchCall,
)
from .values import Argument, Item, buffers_in

T = TypeVar("T")
P = ParamSpec("P")

active: ContextVar[Builder] = ContextVar("builder")


class NeedsData(Exception):
    """A planner asked for a tensor's values, and the builder has only the call's signature."""


@cache
def launcher_of(backend: Backend) -> Launcher:
    return backend.launcher()


class Builder:
    """`run_now` runs the first part of a plan on the call's own tensors, and returns that part's result."""

    def __init__(
        self, backend: Backend, device: torch.device, run_now: Callable[[Plan], Any] | None = None
    ) -> None:
        self.backend, self.device, self.run_now = backend, device, run_now
        self.dtypes = ALL  # That a buffer may have.
        self.settings: dict[Callable[[], Any], Setting] = {}
        self.guards: list[Guard] = []
        self.steps: list[Step] = []
        self.layouts: dict[Buffer, Array] = {}  # Of the tensor that holds each buffer.
        self.written: set[Buffer] = set()  # Among the arguments, as the schema says.
        self.may_coincide: set[tuple[Buffer, Buffer]] = set()  # An output, and an input that it may be.
        self.may_decline_late = False  # A kernel may give up on a valid call.

    def add_buffer(
        self, buffer: Buffer, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
    ) -> Array:
        require(dtype in self.dtypes and dtype not in self.backend.missing_dtypes, f"dtype {name_of(dtype)}")
        self.layouts[buffer] = Array(buffer, tuple(shape), Strides(strides), dtype)
        return self.layouts[buffer]

    def call_template(self, template: Callable[..., None], *arguments: Any, **named: Any) -> None:
        template(*arguments, **named)

    def guard_storage_size(self, argument: Array, size: int, reason: str) -> None:
        require(argument.buffer and argument.buffer.is_argument, reason)
        assert argument.buffer
        self.guards.append(StorageSize(reason, argument.buffer, size))

    def finish(self, result: Any, *, goes_on: bool = False) -> Plan:
        """The plan of what was recorded since the last `finish`. If planning goes on, nothing is freed."""
        resized = {step.buffer for step in self.steps if isinstance(step, Resize)}
        pointed_at: dict[Buffer, None] = {}
        for step in self.steps:
            if isinstance(step, Launch):
                pointed_at |= dict.fromkeys([*step.reads, *step.writes])
            elif isinstance(step, Alias):
                pointed_at |= dict.fromkeys(buffers_in(step.target))
        addressed = [each for each in pointed_at if not each.is_temporary and each not in resized]
        guards = [*self.guards, *memory_guards(self.layouts, addressed, self.written, self.may_coincide)]
        steps = self.steps if goes_on else with_frees(self.steps, set(buffers_in(result)))
        self.guards, self.steps = [], []
        return Plan(
            self.device, [*self.settings.values()], None, self.layouts, addressed, guards, steps, result
        )

    def declined(self, reason: str) -> Plan:
        return Plan(self.device, [*self.settings.values()], reason)


def fusible(template: Callable[P, None]) -> Callable[P, None]:
    """Marks a template whose calls a graph's builder holds back, to fuse them before it launches any."""

    @wraps(template)
    def call(*arguments: P.args, **named: P.kwargs) -> None:
        active.get().call_template(template, *arguments, **named)

    return call


def on_cpu() -> bool:
    """For the few ops whose results torch itself defines by device."""
    return active.get().backend.is_cpu


def guard_setting(read: Callable[[], T]) -> T:
    """One of torch's global settings. The plan is made again when it changes.

    A plan runs natively only if `SETTINGS` in interop/libtorch.py has the function that reads it.
    """
    settings = active.get().settings
    if read not in settings:
        settings[read] = Setting(read, read())
    return settings[read].value


def default_dtype() -> torch.dtype:
    return guard_setting(torch.get_default_dtype)


def guard_storage_size(argument: Array, size: int, reason: str) -> None:
    """Declines each call in which the argument's whole storage has another size in bytes."""
    active.get().guard_storage_size(argument, size, reason)


def may_decline_late() -> None:
    """Says that a kernel's assertion can fail on valid arguments, so that torch must then take over."""
    active.get().may_decline_late = True


def empty(shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] | None = None) -> Array:
    require(all(size >= 0 for size in shape))
    builder, buffer = active.get(), Buffer()
    builder.steps.append(Allocate(buffer))
    return builder.add_buffer(buffer, shape, contiguous_strides(shape) if strides is None else strides, dtype)


def placeholder(shape: Sequence[int], dtype: torch.dtype, *, on_host: bool = False) -> Array:
    """A result that nothing writes, such as the generator's state that attention returns without dropout."""
    builder, buffer = active.get(), Buffer(is_on_host=on_host)
    builder.steps.append(Allocate(buffer))
    builder.layouts[buffer] = Array(buffer, tuple(shape), Strides(contiguous_strides(shape)), dtype)
    return builder.layouts[buffer]


def draw_seed(generator: Argument | None) -> Array:
    """One random int64, new on every run."""
    seed = empty((1,), torch.int64)
    assert seed.buffer
    active.get().steps.append(DrawSeed(seed.buffer, generator))
    return seed


def bump_version(arguments: Sequence[Array]) -> None:
    active.get().steps.append(BumpVersion(list(buffers_in(arguments))))


def host_call(function: Callable[..., Any], *arguments: Any) -> HostCall:
    """Calls `function` at this point of every run, with tensors for arrays. The plan then runs in Python."""
    step = HostCall(function, arguments)
    active.get().steps.append(step)
    return step


def read_to_host(array: Array) -> Any:
    """The values, as `tolist` gives them, for a planner whose shapes depend on data.

    What was planned so far runs now, and the call is planned anew each time.
    """
    builder = active.get()
    if not builder.run_now:
        raise NeedsData
    return builder.run_now(builder.finish(host_call(torch.Tensor.tolist, array), goes_on=True))


def empty_of_count(count: Array, most: int, dtype: torch.dtype, columns: Sequence[int] = ()) -> Array:
    """A column-major result with as many rows as `count` holds in each run, which is no more than `most`.

    Unlike after `read_to_host`, the plan is kept. Only kernels that read `count` themselves can write it.
    """
    builder, buffer = active.get(), Buffer()
    if not builder.run_now:
        raise NeedsData
    allocate = partial(_allocate_rows, tuple(columns), dtype, builder.device)
    builder.steps.append(TorchCall(allocate, (Item(count, int),), [buffer]))
    return builder.add_buffer(buffer, (most, *columns), (1, most)[: 1 + len(columns)], dtype)


def _allocate_rows(
    columns: tuple[int, ...], dtype: torch.dtype, device: torch.device, rows: int
) -> list[torch.Tensor]:
    return [torch.empty_strided((rows, *columns), (1, rows)[: 1 + len(columns)], dtype=dtype, device=device)]


def require_own_device(
    layout: torch.layout | None = None, device: torch.device | None = None, pin_memory: bool | None = None
) -> None:
    """For a constructor's options: they must ask for a plain tensor on the call's device."""
    own = active.get().device
    require(layout in (None, torch.strided), "layout")
    require(not pin_memory, "pinned memory")
    require(device in (None, own, torch.device(own.type)), "tensors on several devices")
