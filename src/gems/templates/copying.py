"""Copies, casts and fills, for planners to build on."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import triton

from ..meta.array import Array
from ..meta.layouts import format_strides, preserved_strides
from ..meta.shapes import strides_in_order
from ..plan.builder import empty
from ..plan.number import Number, Scalar, item, number
from .elementwise import elementwise
from .operands import As

_SAME_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@triton.jit
def identity(x):
    return x


def bits(array: Array) -> Array:
    """As integers: data that is only moved keeps every bit, and dtypes of one size share a kernel."""
    return array.bitcast(_SAME_BITS[array.dtype.itemsize])


def copy(out: Array, source: Array) -> Array:
    """Broadcasts and converts `source` into `out`, which it returns."""
    if out.dtype == source.dtype and source.buffer:
        elementwise(identity, bits(out), bits(source))
    else:
        elementwise(identity, out, source)
    return out


def fill(out: Array, value: Number | Scalar) -> Array:
    elementwise(identity, out, As(number(value), out.dtype))
    return out


def full(shape: Sequence[int], value: Number | Scalar, dtype: torch.dtype) -> Array:
    return fill(empty(shape, dtype), value)


def empty_like(
    array: Array, dtype: torch.dtype | None = None, memory_format: torch.memory_format | None = None
) -> Array:
    is_preserved = memory_format in (None, torch.preserve_format)
    strides = format_strides(array.shape, memory_format) if memory_format and not is_preserved else None
    return empty(array.shape, dtype or array.dtype, strides or preserved_strides(array))


def clone(
    array: Array, dtype: torch.dtype | None = None, memory_format: torch.memory_format | None = None
) -> Array:
    return copy(empty_like(array, dtype, memory_format), array)


def cast(array: Array, dtype: torch.dtype) -> Array:
    return array if array.dtype == dtype else clone(array, dtype)


def contiguous(array: Array) -> Array:
    return array if array.is_contiguous else copy(empty(array.shape, array.dtype), array)


def dense_in_order(array: Array, order: Sequence[int]) -> Array:
    """As `contiguous`; `order` lists the dimensions from the outermost in memory."""
    if array.permute(order).is_contiguous:
        return array
    return copy(empty(array.shape, array.dtype, strides_in_order(array.shape, order)), array)


def reshape(array: Array, *shape: int) -> Array:
    """A view where the strides allow one."""
    return array.try_view(shape) or contiguous(array).view(*shape)


def from_host(operand: Array | Number) -> Array | Number:
    """A 0-dim CPU tensor may be an operand on any device: as a number of its own dtype."""
    if isinstance(operand, Array) and operand.buffer and operand.buffer.is_on_host and not operand.shape:
        return replace(item(operand), dtype=operand.dtype)
    return operand
