"""A formula on operands, with torch's promotion, broadcasting and strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from triton.runtime.jit import JITFunction

from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import ALL, FLOATS, HALVES, NUMERIC, name_of, opmath, result_type
from ..meta.layouts import elementwise_strides, preserved_strides
from ..meta.shapes import Shape, broadcast_shapes, contiguous_strides
from ..plan.builder import default_dtype, empty, on_cpu
from ..plan.number import Number, number
from .copying import copy, from_host
from .elementwise import elementwise
from .operands import As
from .outputs import sized

Operand = Array | Number


@dataclass(frozen=True)
class PromotionRule:
    """How a formula's operands are promoted, and what comes of it."""

    dtypes: frozenset[torch.dtype] = ALL  # Allowed as the operands' common dtype.
    to_float: bool = False  # Integers and bools become the default float dtype.
    result: torch.dtype | None = None  # By default the common dtype.
    mixes: bool = True  # Otherwise the tensors have one dtype, and `out` has the result's.
    rounds_numbers: bool = True  # To a half type, as a tensor would be; otherwise they stay fp32.
    rounds_parameters: bool = False


PROMOTED = PromotionRule()
TO_FLOAT = PromotionRule(to_float=True)
TO_BOOL = PromotionRule(result=torch.bool)
FLOAT_ONLY = PromotionRule(FLOATS)
SAME_FLOAT = PromotionRule(FLOATS, mixes=False)
SAME_NUMERIC = PromotionRule(NUMERIC, mixes=False)


class Expression:
    """A formula on operands, which are promoted and broadcast, and parameters, which are not.

    The formula gets half types as fp32 and bools as uint8. An operand in `As` takes no part in promotion.
    Among the parameters a number arrives in the operands' type, an array in its own, and a bool, a
    string, a dtype or None as a constant. The order of the operands decides the result's strides.
    """

    def __init__(
        self,
        formula: JITFunction,
        rule: PromotionRule,
        operands: Sequence[Any],
        parameters: Sequence[Any] = (),
    ) -> None:
        self.formula, self.rule, self.parameters = formula, rule, parameters
        self.operands = list(map(_as_operand, operands))
        promoted = [x for x in self.operands if isinstance(x, Array | Number)]
        require(rule.mixes or len({x.dtype for x in promoted if x.dtype}) <= 1)
        self.common = result_type(promoted)
        if rule.to_float and self.common not in FLOATS:
            self.common = default_dtype()
        require(self.common in rule.dtypes, f"dtype {name_of(self.common)}")
        self.dtype = rule.result or self.common
        given = [x.operand if isinstance(x, As) else x for x in (*self.operands, *parameters)]
        self.arrays = [x for x in given if isinstance(x, Array)]
        self.shape = broadcast_shapes(*(array.shape for array in self.arrays))
        self.strides = self._iterator_strides()

    def using(self, formula: JITFunction, *parameters: Any) -> Expression:
        """For a planner that picks its formula once it has seen `common`."""
        self.formula, self.parameters = formula, parameters
        return self

    def like(self, array: Array) -> Expression:
        """For an op whose result torch allocates with `empty_like`."""
        require(array.shape == self.shape)
        self.strides = preserved_strides(array)
        return self

    def contiguous(self) -> Expression:
        self.strides = contiguous_strides(self.shape)
        return self

    def arguments(self) -> list[Any]:
        """The formula's, as `elementwise` takes them."""
        return [*map(self._operand, range(len(self.operands))), *map(self._parameter, self.parameters)]

    def empty(self) -> Array:
        return empty(self.shape, self.dtype, self.strides)

    def new(self) -> Array:
        return self._store(self.empty())

    def into(self, out: Array) -> Array:
        require(out.dtype == self.dtype or (self.rule.mixes and torch.can_cast(self.dtype, out.dtype)))
        out = sized(out, self.shape, self.strides)
        # A result that is computed in a wider type is rounded to its own before it is converted.
        is_computed_wider = self.dtype in HALVES or self.dtype == self.common == torch.bool
        return copy(out, self.new()) if is_computed_wider and out.dtype != self.dtype else self._store(out)

    def in_place(self, out: Array) -> Array:
        require(out.shape == self.shape)
        return self.into(out)

    def _iterator_strides(self) -> Shape:
        # On the CPU torch first copies an operand of another dtype, and the copy is dense.
        arrays = [
            array.as_strided(array.shape, preserved_strides(array))
            if on_cpu() and array.dtype != self.common and array in self.operands
            else array
            for array in self.arrays
        ]
        has_numbers = self.rule.mixes and any(isinstance(x, Number) for x in self.operands)
        return elementwise_strides(self.shape, arrays, has_numbers)

    def _store(self, out: Array) -> Array:
        elementwise(self.formula, out, *self.arguments())
        return out

    def _operand(self, position: int) -> As | None:
        operand, dtype = self.operands[position], torch.uint8 if self.common == torch.bool else self.common
        if operand is None or isinstance(operand, As):
            return operand
        if isinstance(operand, Number):
            operand, is_scalar = replace(operand, dtype=None), position == 1 or not on_cpu()
        else:
            is_scalar = position == 1 and operand.numel == 1 and on_cpu()
        if is_scalar and not self.rule.rounds_numbers:
            dtype = opmath(dtype)
        return As(operand, dtype)

    def _parameter(self, parameter: Any) -> Any:
        if isinstance(parameter, Number | int | float) and not isinstance(parameter, bool):
            return As(number(parameter), self.common if self.rule.rounds_parameters else opmath(self.common))
        return parameter


def _as_operand(value: Any) -> Operand | As | None:
    if isinstance(value, As):
        return As(from_host(value.operand), value.dtype)
    return value if value is None else from_host(value) if isinstance(value, Array) else number(value)
