"""The operands of a formula, as `blocks.apply_formula` takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..meta.array import Array, Strides
from ..meta.dtypes import HALVES
from ..plan.number import Number


@dataclass(frozen=True)
class As:
    """An array or a number that is converted to `dtype` on the way in."""

    operand: Array | Number
    dtype: torch.dtype


@dataclass(frozen=True)
class Pointer:
    """An array that the formula receives as a pointer, to load or store where it likes."""

    array: Array


class Operands:
    def __init__(self, operands: Sequence[Any], shape: Sequence[int]) -> None:
        self.given = operands
        self.values: list[Any] = []
        self.types: list[torch.dtype | None] = []
        self.walked: dict[int, Array] = {}  # By position: those with an element for each of `shape`.
        for position, operand in enumerate(operands):
            value, dtype = operand, operand.dtype if isinstance(operand, Array | Number) else None
            if isinstance(operand, As):
                value, dtype = operand.operand, operand.dtype
            if isinstance(value, Array):
                value = self.walked[position] = value.expand(shape)
            elif isinstance(value, Number) and dtype and value.dtype in (None, *HALVES):
                value = value.to(dtype)  # No launcher passes a half type.
            self.values.append(value.array if isinstance(value, Pointer) else value)
            self.types.append(dtype)

    def with_arrays(self, arrays: Sequence[Array]) -> list[Any]:
        """The operands as they were given, but with these in place of `walked`."""
        given = list(self.given)
        for position, array in zip(self.walked, arrays, strict=True):
            given[position] = As(array, self.types[position] or array.dtype)
        return given

    def arguments(self, strides: Sequence[Sequence[int]]) -> tuple[list[Any], list[Any], list[Any]]:
        """`strides` has an entry for each of `walked`."""
        by_position = dict(zip(self.walked, map(Strides, strides), strict=True))
        # Triton 3.6 loses the constants of a nested tuple that has None beside it.
        return self.values, [by_position.get(k, ()) for k in range(len(self.values))], self.types
