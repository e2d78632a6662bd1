"""Times each op of a program, while counting its calls as `gems.coverage` does.

A clock runs around the op's kernel alone, so the cost of watching falls between the ops. An accelerator is
waited for at both ends.
"""

import time
from collections import defaultdict
from typing import Any

import torch

from ...backends.backend import Backend
from ...dispatch.catalogue import operators_of
from ...interop.torch_internals import DispatchKey, Overload
from ...runtime.locks import seconds_compiling
from ..coverage import Counting, Coverage, name_of
from ..timing import synchronize
from .sides import OpTime


class OpTimer(Counting):
    def __init__(self, backend: Backend) -> None:
        super().__init__(Coverage(), backend)
        self.device, self.operators = torch.device(backend.device_type), operators_of(backend)
        self.seconds: defaultdict[str, float] = defaultdict(float)  # By overload.
        self.in_inner_calls: list[float] = []  # For each open composite.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.in_inner_calls:
            return super().__torch_dispatch__(func, types, args, kwargs)
        start = self._now()
        try:
            return super().__torch_dispatch__(func, types, args, kwargs)
        finally:
            self.in_inner_calls[-1] += self._now() - start

    def opens(self, func: Overload) -> bool:
        """An op that gems has is one call on every side, though torch may build its own from others."""
        return name_of(func) not in self.operators

    def open(self, func: Overload, key: DispatchKey, args: Any, kwargs: Any) -> Any:
        self.in_inner_calls.append(0.0)
        start = self._now()
        try:
            return super().open(func, key, args, kwargs)
        finally:
            self.seconds[name_of(func)] += self._now() - start - self.in_inner_calls.pop()

    def compute(self, func: Overload, args: Any, kwargs: Any) -> Any:
        start = self._now()
        result = super().compute(func, args, kwargs)
        seconds = self._now() - start
        self.seconds[name_of(func)] += seconds
        return result

    def _now(self) -> float:
        """A clock that stands still while kernels are compiled or loaded."""
        # Waiting is an error while a CUDA graph is being captured.
        if self.device.type != "cuda" or not torch.cuda.is_current_stream_capturing():
            synchronize(self.device)
        return time.perf_counter() - seconds_compiling()

    def by_op(self) -> dict[str, OpTime]:
        """Under the names that `enable` takes: "add" has all overloads of `add` and of `add_`."""
        calls = self.coverage.served.copy()
        for (overload, _), count in self.coverage.stock.items():
            calls[overload] += count
        ops: dict[str, OpTime] = {}
        for overload, count in calls.items():
            name = overload.rpartition(".")[0]
            op = ops.setdefault(name if name.endswith("__") else name.removesuffix("_"), OpTime())
            op.calls += count
            op.served += self.coverage.served[overload]
            op.seconds += self.seconds[overload]
        return ops
