"""The share of a program's calls that gems served.

`gems.record()` sees only the ops that gems registered. This sees every call on the device, so an op that
was never registered counts against gems. Each call counts once, by these rules:

- Views, bare allocations and `item()` compute nothing, and are set aside.
- A call is served if a gems kernel ran for it and nothing in it fell back.
- A composite op, which torch writes in terms of other ops, counts as the calls that it makes. If its result
  comes from none of them, it did the work itself, and counts as one more call for stock torch.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

import gems

from ..backends.backend import Backend
from ..backends.selection import selected_backend
from ..dispatch.choice import (
    BY_DEFAULT,
    HAS_PYTHON_OVERRIDE,
    KEEPS_SEEDS,
    NO_KERNEL,
    NOT_ENABLED,
    NOT_SELECTED,
)
from ..dispatch.planning import STOCK_IS_FASTER
from ..dispatch.switch import why_not_reached
from ..interop import torch_internals
from ..interop.torch_internals import (
    DispatchKey,
    Overload,
    arguments_of,
    does_no_work,
    has_kernel,
    is_dense,
    is_mutating,
    tensors_in,
    type_of,
)

_DECLINED = "declined by gems' kernel"
# The parts of a report, in order.
_CAUSES = (BY_DEFAULT, NOT_SELECTED, KEEPS_SEEDS, NOT_ENABLED, HAS_PYTHON_OVERRIDE, _DECLINED, NO_KERNEL)


@dataclass
class Coverage:
    served: Counter[str] = field(default_factory=Counter)
    stock: Counter[tuple[str, str]] = field(default_factory=Counter)  # (overload, reason) -> calls

    @property
    def total(self) -> int:
        return self.served.total() + self.stock.total()

    @property
    def share(self) -> float:
        """From 0 to 1; 0 if nothing was called."""
        return self.served.total() / max(self.total, 1)

    def summary(self) -> str:
        # Rounded down, so that 100% means every call.
        percent = 1000 * self.served.total() // max(self.total, 1) / 10
        return f"gems served {self.served.total():,} of {self.total:,} calls ({percent:.1f}%)"

    def report(self) -> str:
        lines = [self.summary()]
        if self.served:
            lines += ["", "Served by gems:"]
            lines += [f"{calls:>10,}  {name}" for name, calls in self.served.most_common()]
        return "\n".join(lines + self.left_to_torch())

    def left_to_torch(self, most_rows: int | None = None) -> list[str]:
        """The report's lines about stock torch's calls, with a part for each cause."""
        lines = []
        for cause in _CAUSES:
            rows = [
                f"{calls:>10,}  {name}" + ("" if reason == cause else f": {reason}")
                for (name, reason), calls in self.stock.most_common()
                if cause_of(reason) == cause
            ]
            if most_rows is not None and len(rows) > most_rows:
                rows[most_rows:] = [f"{'':>10}  and {len(rows) - most_rows} more"]
            if rows:
                lines += ["", f"Stock torch ({cause}):", *rows]
        return lines


def cause_of(reason: str) -> str:
    if reason.endswith(STOCK_IS_FASTER):  # It may follow the name of an inner op.
        return BY_DEFAULT
    return reason if reason in _CAUSES else _DECLINED


@contextmanager
def measure() -> Iterator[Coverage]:
    """Counts the calls of this thread and of its backward passes. It slows them, so time nothing inside."""
    coverage = Coverage()
    with Counting(coverage, selected_backend()):
        yield coverage


class Counting(torch_internals.DispatchMode):
    def __init__(self, coverage: Coverage, backend: Backend) -> None:
        super().__init__()
        self.coverage, self.backend, self.device_type = coverage, backend, backend.device_type
        self.device_key = torch_internals.dispatch_key_for(backend.device_type)
        self.written: list[set[int]] = []  # for each open composite, the memory that its calls wrote

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = tensors_in((args, kwargs))
        devices = [tensor.device for tensor in tensors] + [kwargs.get("device")]
        if self.device_type not in ({device.type for device in devices if device} or {"cpu"}):
            return _call(func, args, kwargs)
        key = _composite_key(func, self.device_key)
        # `reshape` and `to` are declared as views, but may copy.
        if key != DispatchKey.CompositeImplicitAutograd and does_no_work(func):
            return _call(func, args, kwargs)
        is_ordinary = not types and all(map(is_dense, tensors)) and not _has_refused_number(func, args)
        if key is not None and is_ordinary and func.namespace != "gems" and self.opens(func):
            return self.open(func, key, args, kwargs)
        with gems.record() as calls:
            result = self.compute(func, args, kwargs)
        self._count(func, calls)
        self._note_written(_memory(_outputs(func, args, result)))
        return result

    def opens(self, func: Overload) -> bool:
        """Whether this composite op counts as the calls that it makes."""
        return True

    def compute(self, func: Overload, args: Any, kwargs: Any) -> Any:
        """Runs a call that counts as one."""
        return _call(func, args, kwargs)

    def _count(self, func: Overload, calls: Any) -> None:
        name = name_of(func)
        reached = {*calls.handled, *(overload for overload, _ in calls.fallbacks)}
        if name not in reached and func.namespace != "gems":  # Whatever became of its stock kernel's calls.
            self._count_unreached(name)
        elif calls.fallbacks:
            inner, reason = next((key for key in calls.fallbacks if key[0] == name), min(calls.fallbacks))
            self.coverage.stock[name, reason if inner == name else f"{inner}: {reason}"] += 1
        else:
            self.coverage.served[name] += 1

    def _count_unreached(self, name: str) -> None:
        self.coverage.stock[name, why_not_reached(self.backend, name)] += 1

    def open(self, func: Overload, key: DispatchKey, args: Any, kwargs: Any) -> Any:
        self.written.append(set())
        try:
            with self:
                result = torch_internals.run_kernel(func, key, args, kwargs)
        finally:
            written = self.written.pop()
        outputs = _memory(_outputs(func, args, result))
        passed_through = set() if is_mutating(func) else _memory(tensors_in((args, kwargs)))
        if outputs - written - passed_through and not does_no_work(func):
            self._count_unreached(name_of(func))
        self._note_written(outputs)
        return result

    def _note_written(self, memory: set[int]) -> None:
        if self.written:
            self.written[-1] |= memory


def name_of(func: Overload) -> str:
    return str(func).removeprefix("aten.")


def _composite_key(func: Overload, device_key: str) -> DispatchKey | None:
    """Where the op's composite kernel is, unless torch or gems has a kernel for the device."""
    if not torch_internals.is_dispatched(func) or has_kernel(func, device_key):
        return None
    keys = (
        DispatchKey.CompositeExplicitAutogradNonFunctional,
        DispatchKey.CompositeExplicitAutograd,
        DispatchKey.CompositeImplicitAutograd,
    )
    return next((key for key in keys if has_kernel(func, key.name)), None)


def _has_refused_number(func: Overload, args: Any) -> bool:
    """torch hands a mode the 2 of `x % 2` as a number, and only a few ops will take one back."""
    return any(
        isinstance(value, int | float | complex) and type_of(argument) == "Tensor"
        for value, argument in zip(args, arguments_of(func), strict=False)
    ) and not torch_internals.takes_numbers_as_tensors(func)


def _call(func: Overload, args: Any, kwargs: Any) -> Any:
    if _has_refused_number(func, args):
        return torch_internals.call_with_numbers(func, args, kwargs)
    return func(*args, **kwargs)


def _outputs(func: Overload, args: Any, result: Any) -> list[torch.Tensor]:
    """An in-place `_foreach` op returns nothing, and writes its first argument."""
    return tensors_in(args[:1] if result is None and is_mutating(func) else result)


def _memory(tensors: Iterable[torch.Tensor]) -> set[int]:
    return {torch_internals.storage_id(tensor) for tensor in tensors if is_dense(tensor) and tensor.numel()}
