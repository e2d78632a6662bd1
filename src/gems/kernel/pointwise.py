"""Pointwise ops: a formula and a rule for dtypes yield every overload, in-place and `out=` ones too."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from triton.runtime.jit import JITFunction

from ..torch_internals import Overload, arguments_of, type_of
from .array import Array
from .copying import copy, from_host
from .declining import require
from .dtypes import ALL, FLOATS, HALVES, name_of, opmath, result_type
from .elementwise import elementwise
from .layouts import elementwise_strides, preserved_strides
from .number import Number, number
from .operands import As
from .outputs import sized
from .plan import default_dtype, empty, on_cpu
from .registry import Operator, add, name_for, overloads_of
from .shapes import broadcast_shapes

F = TypeVar("F")
Operand = Array | Number


@dataclass(frozen=True)
class Rule:
    """How a formula's operands are promoted, and what comes of it."""

    dtypes: frozenset[torch.dtype] = ALL  # Allowed as the operands' common dtype.
    to_float: bool = False  # Integers and bools become the default float dtype.
    result: torch.dtype | None = None  # By default the common dtype.
    rounds_numbers: bool = True  # To a half type, as a tensor would be; otherwise they stay fp32.


TO_FLOAT = Rule(to_float=True)
FLOAT_ONLY = Rule(FLOATS)
TO_BOOL = Rule(result=torch.bool)


class Expression:
    """A formula on operands, which are promoted and broadcast, and parameters, which are not.

    The formula gets half types as fp32 and bools as uint8. Among the parameters a number arrives in
    that same type, an array in its own, and a bool, a string or None as a constant.
    """

    def __init__(
        self, formula: JITFunction, rule: Rule, operands: Sequence[Any], parameters: Sequence[Any] = ()
    ) -> None:
        self.formula, self.rule, self.parameters = formula, rule, parameters
        self.operands = [
            x if x is None else from_host(x) if isinstance(x, Array) else number(x) for x in operands
        ]
        self.common = result_type(x for x in self.operands if x is not None)
        if rule.to_float and self.common not in FLOATS:
            self.common = default_dtype()
        require(self.common in rule.dtypes, f"dtype {name_of(self.common)}")
        self.dtype = rule.result or self.common
        self.arrays = [x for x in (*self.operands, *parameters) if isinstance(x, Array)]
        self.shape = broadcast_shapes(*(array.shape for array in self.arrays))

    def using(self, formula: JITFunction, *parameters: Any) -> Expression:
        """For a planner that picks its formula once it has seen `common`."""
        self.formula, self.parameters = formula, parameters
        return self

    def new(self) -> Array:
        return self._store(empty(self.shape, self.dtype, self._strides()))

    def into(self, out: Array) -> Array:
        require(self.rule.result == torch.bool or torch.can_cast(self.dtype, out.dtype))
        out = sized(out, self.shape, self._strides())
        # A result that is computed in a wider type is rounded to its own before it is converted.
        is_computed_wider = self.dtype in HALVES or self.dtype == self.common == torch.bool
        return copy(out, self.new()) if is_computed_wider and out.dtype != self.dtype else self._store(out)

    def in_place(self, out: Array) -> Array:
        require(out.shape == self.shape)
        return self.into(out)

    def _strides(self) -> tuple[int, ...]:
        # On the CPU torch first copies an operand of another dtype, and the copy is dense.
        arrays = [
            array.as_strided(array.shape, preserved_strides(array))
            if on_cpu() and array.dtype != self.common and array in self.operands
            else array
            for array in self.arrays
        ]
        return elementwise_strides(self.shape, arrays)

    def _store(self, out: Array) -> Array:
        elementwise(
            self.formula, out, *map(self._operand, self.operands), *map(self._parameter, self.parameters)
        )
        return out

    def _operand(self, operand: Array | Number | None) -> As | None:
        dtype = torch.uint8 if self.common == torch.bool else self.common
        if operand is None:
            return None
        is_scalar = isinstance(operand, Number) or (on_cpu() and not operand.shape and bool(self.shape))
        if is_scalar and not self.rule.rounds_numbers:
            dtype = opmath(dtype)
        return As(replace(operand, dtype=None) if isinstance(operand, Number) else operand, dtype)

    def _parameter(self, parameter: Any) -> Any:
        if isinstance(parameter, Number) or type(parameter) in (int, float):
            return number(parameter).to(opmath(self.common))
        return parameter


def apply(formula: JITFunction, *operands: Any, rule: Rule = Rule()) -> Array:
    """A formula's result as a new array, for use in another op's planner."""
    return Expression(formula, rule, operands).new()


def pointwise(
    names: str,
    rule: Rule = Rule(),
    *,
    operands: int | None = None,
    static: Collection[str] = (),
    vendor: str | None = None,
) -> Callable[[F], F]:
    """Declares every overload of the ops in `names`, or only one where a name has a dot.

    On a Triton formula: its parameters are the schema's arguments, of which the first `operands` are
    promoted (by default as many as an overload has tensors). On a Python function: it takes those
    arguments and returns an `Expression`. Numbers are `Number`s, except in arguments named in `static`.
    """

    def declare(definition: Any) -> Any:
        forms = [form for name in names.split() for form in _forms(name)]
        express = definition
        if isinstance(definition, JITFunction):
            count = operands or max((_count_tensors(form) for form in forms), default=1)

            def express(*values: Any) -> Expression:
                return Expression(definition, rule, values[:count], values[count:])

        for form in forms:
            numbers = (each.name for each in arguments_of(form) if _holds_numbers(type_of(each)))
            dynamic = frozenset(numbers) - frozenset(static)
            dtypes = ALL if rule.to_float else rule.dtypes
            add(
                Operator(
                    name_for(form), form, _planner(form, express), definition.__module__, dtypes, dynamic
                ),
                vendor,
            )
        return definition

    return declare


def _forms(name: str) -> list[Overload]:
    packet, _, only = name.partition(".")
    if only:
        return [form for form in overloads_of(packet) if name_for(form) == name]
    return [*overloads_of(packet), *overloads_of(f"{packet}_")]


def _count_tensors(form: Overload) -> int:
    return sum("Tensor" in type_of(each) and not each.is_out for each in arguments_of(form))


def _holds_numbers(kind: str) -> bool:
    return "List" not in kind and any(word in kind for word in ("Tensor", "number", "float"))


def _planner(form: Overload, express: Callable[..., Expression]) -> Callable[..., Array]:
    out_name = next((each.name for each in arguments_of(form) if each.is_out), None)
    is_in_place = form.overloadpacket.__name__.endswith("_") and arguments_of(form)[0].alias_info is not None

    def plan(*values: Any, **named: Any) -> Array:
        out = named.pop(out_name) if out_name else None
        expression = express(*values, *named.values())
        return (
            expression.in_place(values[0])
            if is_in_place
            else expression.into(out)
            if out
            else expression.new()
        )

    return plan
