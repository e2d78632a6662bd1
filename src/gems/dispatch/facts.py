"""The facts about a call that the default rules ask for. An op states those that only it can know."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch

from ..backends.defaults import Facts
from ..meta.array import Array
from ..meta.shapes import wrap_dim
from ..meta.symbolic import is_at_least, maximum, minimum
from ..plan.builder import on_cpu
from ..plan.launch import workers
from .registry import Operator

Stated = dict[str, int | str]
F = TypeVar("F", bound=Callable[..., Stated])

_stated: dict[str, Callable[..., Stated]] = {}  # By op, for all its overloads.


def states_facts(*ops: str) -> Callable[[F], F]:
    """The function takes the ops' arguments, as their planners do, and returns some fields of `Facts`."""

    def declare(function: F) -> F:
        _stated.update(dict.fromkeys(ops, function))
        return function

    return declare


def product_facts(batch: int, m: int, k: int, n: int) -> Stated:
    return {"batch": batch, "m": m, "k": k, "n": n, "rows": batch * m, "products": batch * m * k * n}


def channel_facts(x: Array, dim: int = 1) -> Stated:
    """Of images: the channels are the axis, and a plane is what one step along it spans."""
    dim = wrap_dim(dim, x.ndim)
    return {"axis_length": math.prod(x.shape[dim : dim + 1]), "inner": math.prod(x.shape[dim + 1 :])}


def alignment_of(size: int) -> int:
    """The greatest divisor that it shares with 16."""
    return minimum(size & -size, 16)


def facts_of(operator: Operator, arguments: Sequence[Any]) -> Facts:
    items = (item for each in arguments for item in (each if isinstance(each, list) else [each]))
    arrays = [each for each in items if isinstance(each, Array)]
    if not arrays:
        return Facts()
    # Without a branch, so that a plan for symbolic sizes does not depend on which tensor is the largest.
    elements, row_length = 0, 0
    for array in reversed(arrays):
        is_largest = is_at_least(array.numel, elements)
        elements = maximum(elements, array.numel)
        row_length += is_largest * ((array.shape or (0,))[-1] - row_length)
    has_one_dtype = len({array.dtype for array in arrays}) == 1
    largest = arrays[0] if has_one_dtype else max(arrays, key=lambda x: (x.numel, x.dtype != torch.bool))
    facts = Facts(
        largest.dtype, elements, row_length, alignment_of(row_length), tensors=len(arrays),
        threads=workers() if on_cpu() else 0, layout=_layout(arrays),
    )  # fmt: skip
    stated: dict[str, Any] = _axis(operator, arguments, arrays[0])
    stated["rows"] = elements // maximum(stated.get("axis_length", row_length), 1)
    if torch.Tag.pointwise in operator.overload.tags:
        stated["form"] = _pointwise_form(arrays)
    if state := _stated.get(operator.overload.overloadpacket.__name__):
        stated |= operator.apply(state, arguments)
    return replace(facts, **stated)


def _layout(arrays: list[Array]) -> str:
    if all(array.is_contiguous for array in arrays):
        return "contiguous"
    if all(map(_has_contiguous_rows, arrays)):
        return "rows"
    if all(array.is_channels_last or array.ndim < 2 for array in arrays):
        return "channels_last"
    return "transposed"


def _has_contiguous_rows(array: Array) -> bool:
    """A row that repeats one element counts too."""
    steps = [stride for size, stride in zip(array.shape, array.strides, strict=True) if size != 1]
    return not steps or steps[-1] <= 1


def _pointwise_form(arrays: list[Array]) -> str:
    operands = [array for array in arrays if array.ndim]
    if len({array.dtype for array in operands} - {torch.bool}) > 1:
        return "mixed dtypes"
    return "broadcast" if any(array.shape != operands[0].shape for array in operands) else "plain"


def _axis(operator: Operator, arguments: Sequence[Any], x: Array) -> dict[str, Any]:
    """For the ops that have a `dim`. None, or an empty list, means all dimensions."""
    named = dict(zip((each.name for each in operator.arguments), arguments, strict=True))
    if "dim" not in named or not x.ndim:
        return {}
    given = [named["dim"]] if isinstance(named["dim"], int) else named["dim"] or range(x.ndim)
    if not all(isinstance(dim, int) and -x.ndim <= dim < x.ndim for dim in given):
        return {}  # Such as `stack`'s new last dimension.
    dims = [wrap_dim(dim, x.ndim) for dim in given]
    return {
        "axis_length": math.prod(x.shape[dim] for dim in dims),
        "inner": math.prod(x.shape[max(dims) + 1 :]),
    }
