"""The list forms of pointwise ops, derived from the declarations of the ops themselves."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ...dispatch.pointwise import Expression, expressions
from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import HALVES
from ...plan.builder import active, bump_version, on_cpu
from ...plan.number import number
from ...plan.steps import Writable
from ...plan.values import buffers_in
from ...templates.copying import bits, empty_like, identity
from ...templates.operands import As
from ..pointwise.powers import COMMON_EXPONENTS
from .batches import Map, map_all

_UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg
    reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc""".split()
_WITH_OTHERS = "List Scalar ScalarList"
_NUMBERS = ("self", "scalar", "scalars", "alpha", "value", "weight")

# The op, its overloads, and the pointwise overload that each tensor gets.
_DERIVED = [
    *((name, "default", f"{name}.default") for name in _UNARY),
    *((name, f"{_WITH_OTHERS} Tensor", f"{name}.Tensor") for name in ("add", "mul", "div")),
    *((name, _WITH_OTHERS, f"{name}.Tensor") for name in ("sub", "lerp", "clamp_min", "clamp_max")),
    *((name, "Scalar ScalarList", f"{name}.default") for name in ("addcmul", "addcdiv")),
    ("maximum", _WITH_OTHERS, "clamp_min.Tensor"),
    ("minimum", _WITH_OTHERS, "clamp_max.Tensor"),
    ("pow", "List", "pow.Tensor_Tensor"),
    ("pow", "Scalar ScalarList", "pow.Tensor_Scalar"),
    ("pow", "ScalarAndTensor", "pow.Scalar"),
]


def _each(*arguments: Any) -> Iterator[Sequence[Any]]:
    """The arguments for each position in the lists; what is no list is shared."""
    lengths = {len(argument) for argument in arguments if isinstance(argument, list)}
    require(len(lengths) == 1 and 0 not in lengths)
    require(not any(isinstance(argument, Array) and argument.ndim for argument in arguments))
    for k in range(lengths.pop()):
        yield [argument[k] if isinstance(argument, list) else argument for argument in arguments]


def _update(maps: list[Map], outs: list[Array]) -> None:
    active.get().guards.append(Writable("invalid argument", list(buffers_in(outs))))
    map_all(maps)
    bump_version(outs)  # For lists torch leaves this to the kernel.


def _expression(source: str, arguments: Sequence[Any]) -> Expression:
    """On a GPU, torch's kernel for lists does not round an exponent as its `pow` does."""
    if source == "pow.Tensor_Scalar" and not on_cpu() and arguments[0].dtype in HALVES:
        require(arguments[1] in COMMON_EXPONENTS, "uncommon exponent for a half type")
    return expressions[source](*arguments)


def _derive(name: str, overloads: str, source: str) -> None:
    @op(*(f"_foreach_{name}.{each}" for each in overloads.split()), dynamic=_NUMBERS)
    def functional(*arguments: Any, **named: Any) -> list[Array]:
        planned = [_expression(source, own) for own in _each(*arguments, *named.values())]
        if not on_cpu() and (source == "pow.Scalar" or any(isinstance(each, Array) for each in arguments)):
            # There these forms may keep the list's dtype, where the op on one tensor promotes it.
            tensors = next(each for each in arguments if isinstance(each, list))
            require([each.dtype for each in planned] == [each.dtype for each in tensors], "promoted list")
        maps = [(each.formula, each.empty(), each.arguments()) for each in planned]
        map_all(maps)
        return [out for _, out, _ in maps]

    @op(*(f"_foreach_{name}_.{each}" for each in overloads.split()), dynamic=_NUMBERS)
    def in_place(outs: list[Array], *others: Any, **named: Any) -> None:
        maps: list[Map] = []
        for out, *own in _each(outs, *others, *named.values()):
            expression = _expression(source, [out, *own])
            require(expression.shape == out.shape)
            if expression.dtype == out.dtype:
                maps.append((expression.formula, out, expression.arguments()))
            else:
                expression.into(out)
        _update(maps, outs)


for _row in _DERIVED:
    _derive(*_row)


def _copying(out: Array, source: Array) -> Map:
    return (identity, bits(out), [bits(source)]) if out.dtype == source.dtype else (identity, out, [source])


@op("_foreach_copy_")
def copy_(outs: list[Array], sources: list[Array], non_blocking: bool) -> None:
    _update([_copying(*pair) for pair in _each(outs, sources)], outs)


@op("_foreach_clone")
def clone(sources: list[Array], *, memory_format: torch.memory_format | None) -> list[Array]:
    outs = [empty_like(source, memory_format=memory_format) for source in sources]
    map_all(_copying(*pair) for pair in _each(outs, sources))
    return outs


@op("_foreach_zero_")
def zero_(outs: list[Array]) -> None:
    _update([(identity, out, [As(number(0), out.dtype)]) for (out,) in _each(outs)], outs)
