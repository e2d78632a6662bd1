"""Tensors that hold one value throughout."""

from functools import partial, update_wrapper
from typing import Any

import torch

from ...dispatch.registry import Planner, op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.shapes import contiguous_strides
from ...plan.builder import default_dtype, require_own_device
from ...plan.number import Number, Scalar, item, number
from ...templates import copying
from ...templates.copying import copy, empty_like, fill, from_host
from ...templates.outputs import sized

Value = Number | Scalar


@op("full", dynamic=["fill_value"])
def full(size: list[int], value: Value, *, dtype: torch.dtype | None, **options: Any) -> Array:
    require_own_device(**options)
    return copying.full(size, value, dtype or number(value).promotion[1])


@op("full.out", dynamic=["fill_value"])
def full_into(size: list[int], value: Value, *, out: Array) -> Array:
    require(min(size, default=0) >= 0)
    value = number(value).to(out.dtype)  # Declines before `out` is resized.
    return fill(sized(out, size, contiguous_strides(size)), value)


@op("full_like", dynamic=["fill_value"])
def full_like(
    x: Array,
    value: Value,
    *,
    dtype: torch.dtype | None,
    memory_format: torch.memory_format | None,
    **options: Any,
) -> Array:
    require_own_device(**options)
    return fill(empty_like(x, dtype, memory_format), value)


@op("new_full", dynamic=["fill_value"])
def new_full(x: Array, size: list[int], value: Value, *, dtype: torch.dtype | None, **options: Any) -> Array:
    return full(size, value, dtype=dtype or x.dtype, **options)


@op("scalar_tensor", dynamic=["s"])
def scalar_tensor(value: Value, *, dtype: torch.dtype | None, **options: Any) -> Array:
    return full([], value, dtype=dtype or default_dtype(), **options)


_FORMS: dict[str, Planner] = {"{}": full, "{}.out": full_into, "{}_like": full_like, "new_{}": new_full}
for _name, _value in ("zeros", 0.0), ("ones", 1.0):
    for _form, _planner in _FORMS.items():
        op(_form.format(_name))(update_wrapper(partial(_planner, value=_value), _planner))


@op("fill_.Scalar", "fill_.Tensor", dynamic=["value"])
def fill_(out: Array, value: Array | Value) -> Array:
    if not isinstance(value, Array):
        return fill(out, value)
    require(not value.shape)
    return copy(out, value) if from_host(value) is value else fill(out, item(value))


@op("fill.Scalar", "fill.Tensor", dynamic=["value"])
def filled(x: Array, value: Array | Value) -> Array:
    return fill_(empty_like(x), value)


@op("zero_")
def zero_(out: Array) -> Array:
    return fill(out, 0)


@op("zero")
def zero(x: Array) -> Array:
    return fill(empty_like(x), 0)
