"""What the ops that write through an index share: their in-place and copying forms, and the reductions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...language.combiners import extreme
from ...meta.array import Array
from ...meta.declining import require
from ...plan.builder import empty, on_cpu
from ...plan.number import Scalar
from ...templates.copying import clone, fill
from ...templates.elementwise import elementwise
from ...templates.indexed_view import IndexedView
from ...templates.scattering import scatter

INDICES = frozenset({torch.int32, torch.int64})

Planner = Callable[..., None]


def updating(*names: str, keeps_strides: bool = False, **options: Any) -> Callable[[Planner], Planner]:
    """Declares these ops and their in-place forms from a planner that updates its first argument."""

    def declare(update: Planner) -> Planner:
        def in_place(x: Array, *arguments: Any, **named: Any) -> Array:
            update(x, *arguments, **named)
            return x

        def on_a_copy(x: Array, *arguments: Any, **named: Any) -> Array:
            out = clone(x, memory_format=None if keeps_strides else torch.contiguous_format)
            return in_place(out, *arguments, **named)

        in_place.__module__ = on_a_copy.__module__ = update.__module__
        op(*names, **options)(on_a_copy)
        op(*(name.replace(".", "_.") if "." in name else f"{name}_" for name in names), **options)(in_place)
        return update

    return declare


def at_least_1d(x: Array) -> Array:
    return x if x.shape else x.unsqueeze(0)


@triton.jit
def _average(total, count):
    count = tl.where(count == 0, 1, count).to(count.dtype)
    if total.dtype.is_floating():
        result = libdevice.div_rn(total, count)
    else:
        result = total // count - ((total % count != 0) & ((total < 0) != (count < 0))).to(total.dtype)
    return result


def _neutral(reduction: str, dtype: torch.dtype) -> Scalar:
    return {"prod": 1, "amax": extreme(dtype, False), "amin": extreme(dtype, True)}.get(reduction, 0)


def reduce_into(view: IndexedView, values: Array, reduction: Any, include_self: bool) -> None:
    out = view.array
    require(reduction in ("sum", "prod", "mean", "amax", "amin"))
    require(out.dtype != torch.bool or reduction == "sum" or (on_cpu() and reduction != "mean"))
    if not include_self:
        scatter(view, _neutral(reduction, out.dtype))
    scatter(view, values, "sum" if reduction == "mean" else reduction)
    if reduction == "mean":
        counts = fill(empty(out.shape, out.dtype, out.strides), int(include_self))
        scatter(replace(view, array=counts), 1, "sum")
        elementwise(_average, out, out, counts)
