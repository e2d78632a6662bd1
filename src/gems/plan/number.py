"""Python numbers that may change from call to call without a new plan."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import limits, opmath
from .builder import active, default_dtype
from .steps import Holds, InRange
from .values import Computed, Converted, Deferred, Item

Scalar = bool | int | float

_OUT_OF_RANGE = "number out of range"


@dataclass(frozen=True, eq=False)
class Number:
    value: Deferred | Scalar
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
        values = _values_of(self, *others)
        return Number(Computed(function, values) if _any_deferred(values) else function(*values), kind)

    def require(self, holds: Callable[..., bool], *others: Any, reason: str = "invalid argument") -> None:
        """Checked at the start of every run."""
        values = _values_of(self, *others)
        if _any_deferred(values):
            active.get().guards.append(Holds(reason, holds, values))
        else:
            require(holds(*values), reason)

    def to(self, dtype: torch.dtype) -> Number:
        """Ready for a kernel that works on `dtype`; a half type arrives as fp32, not yet rounded.

        A number out of range is left to torch, which wraps it in some ops and raises in others.
        """
        if dtype == torch.bool:
            return Number(self._converted(bool), bool, dtype)
        if dtype != torch.float64 and self.kind is not bool:
            self.require_within(*limits(dtype))
        if dtype.is_floating_point:
            return Number(self.value, float, opmath(dtype))
        return Number(self._converted(int) if self.kind is float else self.value, int, dtype)

    def _converted(self, kind: type) -> Deferred | Scalar:
        return Converted(self.value, kind) if isinstance(self.value, Deferred) else kind(self.value)

    def require_within(self, least: int | float, greatest: int | float) -> None:
        if isinstance(self.value, Deferred):
            active.get().guards.append(InRange(_OUT_OF_RANGE, self.value, least, greatest))
        else:
            require(is_in_range(self.value, least, greatest), _OUT_OF_RANGE)


def is_in_range(value: Scalar, least: int | float, greatest: int | float) -> bool:
    """A float type also holds infinities and NaN."""
    return least <= value <= greatest or (type(greatest) is float and not math.isfinite(value))


def _values_of(*numbers: Any) -> tuple[Any, ...]:
    return tuple(each.value if isinstance(each, Number) else each for each in numbers)


def _any_deferred(values: tuple[Any, ...]) -> bool:
    return any(isinstance(each, Deferred) for each in values)


def number(value: Number | Scalar) -> Number:
    return value if isinstance(value, Number) else Number(value, value.__class__)  # A symbolic size's is int.


def item(array: Array) -> Number:
    """The value of an argument with one element. Reading it waits for the device."""
    require(array.buffer and array.buffer.is_argument, "number from a temporary")
    kind = float if array.dtype.is_floating_point else bool if array.dtype == torch.bool else int
    return Number(Item(array, kind), kind)
