"""Python numbers that may change from call to call without a new plan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import limits, opmath
from .builder import Deferred, active, default_dtype

Scalar = bool | int | float


@dataclass(frozen=True)
class Number(Deferred):
    kind: type
    dtype: torch.dtype | None = None  # What a kernel receives it as.

    def __bool__(self) -> bool:
        raise TypeError("a Number has no value while planning")

    @property
    def promotion(self) -> tuple[int, torch.dtype]:
        if self.dtype:
            return 1, self.dtype
        return 2, default_dtype() if self.kind is float else torch.int64 if self.kind is int else torch.bool

    def map(self, function: Callable[..., Scalar], *others: Any, kind: type = float) -> Number:
        return Number(active.get().call(function, self, *others), kind)

    def require(self, holds: Callable[..., bool], *others: Any, reason: str = "invalid argument") -> None:
        """Checked at the start of every run."""
        plan = active.get()
        plan.decline_if(f"not {plan.call(holds, self, *others)}", reason)

    def to(self, dtype: torch.dtype) -> Number:
        """Ready for a kernel that works on `dtype`; a half type arrives as fp32, not yet rounded.

        A number out of range is left to torch, which wraps it in some ops and raises in others.
        """
        plan, source = active.get(), self.source
        if dtype == torch.bool:
            return Number(f"({source} != 0)", bool, dtype)
        least, greatest = map(plan.bind, limits(dtype))
        if not dtype.is_floating_point:
            plan.decline_if(f"not {least} <= {source} <= {greatest}", "number out of range")
            return Number(f"int({source})" if self.kind is float else source, int, dtype)
        if dtype != torch.float64:
            plan.decline_if(f"{greatest} < abs({source}) < 1e999", "number out of range")
        return Number(source, float, opmath(dtype))


def number(value: Number | Scalar) -> Number:
    return value if isinstance(value, Number) else Number(active.get().bind(value), type(value))


def item(array: Array) -> Number:
    """The value of an argument with one element. Reading it waits for the device."""
    require(array.buffer and array.buffer.is_argument, "number from a temporary")
    kind = float if array.dtype.is_floating_point else bool if array.dtype == torch.bool else int
    return Number(f"{active.get().tensor(array)}.item()", kind)
