"""Catches the aten calls that some torch code makes, and times one of them in stock torch and in gems."""

import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

import gems

from ....backends.backend import Backend
from ....backends.defaults import Facts
from ....dispatch.arguments import describe
from ....dispatch.catalogue import operators_of
from ....dispatch.native.availability import why_not_native
from ....dispatch.planning import Planning
from ....dispatch.policy import Policy
from ....dispatch.registration import MemoryReuse, Registration, reuses_memory
from ....dispatch.registry import Operator
from ....interop.torch_internals import DispatchMode
from ... import timing

_FORCED = Policy(is_forced=True, may_draw=False)
# A shorter call is repeated to fill this time, so that reading the clock counts for little.
_TURN_SECONDS = 2e-4
_LONG_CALL_SECONDS = 4e-3  # A longer call gains little from warm caches, so one run is enough.


class Sample(NamedTuple):
    overload: str
    facts: Facts
    speedup: float  # Stock's time over gems'.
    seconds: float  # Stock's.


@dataclass
class Call:
    backend: Backend
    operator: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def facts(self) -> Facts:
        names = [argument.name for argument in self.operator.arguments]
        given = self.operator.defaults | dict(zip(names, self.args, strict=False)) | self.kwargs
        described = describe(self.operator, [given[name] for name in names], self.backend)
        return Planning(self.operator, self.backend).facts(described)

    @torch.no_grad()
    def can_be_served(self) -> bool:
        """Runs it once in gems, which compiles its kernels."""
        with self._in_gems(), gems.record() as calls:
            self.operator.overload(*self.args, **self.kwargs)
        return self.operator.name in calls.handled and not calls.fallbacks

    @torch.no_grad()
    def measure(self, rounds: int = 3) -> Sample:
        """The two sides take turns, and each keeps its best. A clear result on a long call needs no more."""
        device = torch.device(self.backend.device_type)
        turn = partial(_cpu_turn if self.backend.is_cpu else _gpu_turn, device=device)
        call = partial(self.operator.overload, *self.args, **self.kwargs)
        theirs, ours, start = [], [], time.perf_counter()
        for _ in range(rounds):
            theirs.append(turn(call))
            with self._in_gems():
                ours.append(turn(call))
            stock, own = ([min(clock) for clock in zip(*side, strict=True)] for side in (theirs, ours))
            speedup = min(a / b for a, b in zip(stock, own, strict=True))
            if time.perf_counter() - start > 2 * _LONG_CALL_SECONDS and not 0.6 < speedup < 1.6:
                break
        return Sample(self.operator.name, self.facts(), speedup, stock[0])

    @contextmanager
    def _in_gems(self) -> Iterator[None]:
        """Only this overload, so that what its stock kernel calls stays stock."""
        is_native = why_not_native(self.backend) is None
        undo = Registration(self.backend, self.operator.name, _FORCED, is_native).register()
        try:
            yield
        finally:
            undo()


@contextmanager
def memory_as_when_enabled(backend: Backend) -> Iterator[None]:
    """A call that the rules leave to torch gets reused memory too, so that is no gain of serving it."""
    close = MemoryReuse().register() if reuses_memory(backend) else lambda: None
    try:
        yield
    finally:
        close()


def calls_of(program: Callable[[], Any], backend: Backend, ops: Container[str] | None = None) -> list[Call]:
    """The program's calls that plain `enable()` could take. `ops` narrows them. gems must be disabled."""
    operators, calls = operators_of(backend), []

    class Catching(DispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            operator = operators.get(func.__name__) if func.namespace == "aten" else None
            if operator and _FORCED.allows(operator) and (ops is None or func.overloadpacket.__name__ in ops):
                calls.append(Call(backend, operator, args, kwargs or {}))
            return func(*args, **(kwargs or {}))

    with Catching():
        program()
    return calls


def _cpu_turn(call: timing.Call, device: torch.device) -> list[float]:
    first = timing.wall_time(call, device).call
    if first > _LONG_CALL_SECONDS:
        return [first]
    second = timing.wall_time(call, device).call
    repeats = int(_TURN_SECONDS / second)
    return [min(first, second, timing.wall_time(call, device, repeats).call if repeats else second)]


def _gpu_turn(call: timing.Call, device: torch.device) -> list[float]:
    """A model may wait for the host or for the device, so gems must win back to back, and in their sum."""
    times = timing.sample(call, device, _TURN_SECONDS)
    return [times.call, (times.host or 0) + (times.kernel or 0)]
