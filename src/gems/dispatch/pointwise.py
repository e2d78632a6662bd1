"""Pointwise ops: a formula and a rule for dtypes yield every overload, in-place and `out=` ones too."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import torch
from triton.runtime.jit import JITFunction

from ..interop.torch_internals import Overload, arguments_of, type_of
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import ALL
from ..templates.expression import (
    FLOAT_ONLY,
    PROMOTED,
    SAME_FLOAT,
    SAME_NUMERIC,
    TO_BOOL,
    TO_FLOAT,
    Expression,
    Operand,
    PromotionRule,
)
from .registry import Operator, add, name_for, overloads_of

__all__ = [
    "FLOAT_ONLY", "SAME_FLOAT", "SAME_NUMERIC", "TO_BOOL", "TO_FLOAT", "Expression", "Operand",
    "PromotionRule", "apply", "expressions", "pointwise",
]  # fmt: skip

F = TypeVar("F")

# By overload: what makes an `Expression` of its arguments.
expressions: dict[str, Callable[..., Expression]] = {}


def apply(formula: JITFunction, *operands: Any, rule: PromotionRule = PROMOTED) -> Array:
    """A formula's result as a new array, for use in another op's planner."""
    return Expression(formula, rule, operands).new()


def pointwise(
    names: str,
    rule: PromotionRule = PROMOTED,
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
            name, planner = name_for(form), _planner(form, express)
            add(Operator(name, form, planner, definition.__module__, dtypes, dynamic), vendor)
            if not vendor:
                expressions[name] = express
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
        if out is None:
            return expression.in_place(values[0]) if is_in_place else expression.new()
        if torch.Tag.generated in form.tags:  # Torch copies the functional form's result.
            require(out.dtype == expression.dtype)
            expression.contiguous()
        return expression.into(out)

    return plan
