"""Identity matrices, and the triangles of a matrix."""

from typing import Any

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language.blocks import store
from ...meta.array import Array, iota
from ...meta.declining import require
from ...plan.builder import default_dtype, empty, require_own_device
from ...templates.copying import bits
from ...templates.elementwise import elementwise, for_each
from ...templates.operands import Pointer
from ...templates.outputs import deliver


@triton.jit
def _is_zero(x):
    return x == 0


@triton.jit
def _kept_unless_positive(x, distance):
    return tl.where(distance <= 0, x, tl.zeros_like(x))


@triton.jit
def _lower_count(rows, columns, diagonal):
    """The elements on or below a diagonal: a triangle, less its parts above and beside the matrix."""
    whole, above, right, both = rows + diagonal, diagonal, rows + diagonal - columns, diagonal - columns
    added = (whole > 0) * whole * (whole + 1) + (both > 0) * both * (both + 1)
    return (added - (above > 0) * above * (above + 1) - (right > 0) * right * (right + 1)) // 2


@triton.jit
def _list_triangle(row, column, out_ptr, count, columns, diagonal, IS_LOWER: tl.constexpr, active):
    row, diagonal = row.to(tl.int64), diagonal.to(tl.int64)
    if IS_LOWER:
        position = _lower_count(row, columns, diagonal) + column
        active &= column - row <= diagonal
    else:
        position = row * columns + column - _lower_count(row + 1, columns, diagonal - 1)
        active &= column - row >= diagonal
    store(out_ptr + position, row, active)
    store(out_ptr + position + count, column, active)


@op("eye", "eye.m")
def eye(rows: int, columns: int | None = None, *, dtype: torch.dtype | None, **options: Any) -> Array:
    require_own_device(**options)
    out = empty([rows, rows if columns is None else columns], dtype or default_dtype())
    elementwise(_is_zero, out, iota(out.shape, [-1, 1]))
    return out


@op("eye.out", "eye.m_out")
def eye_into(*sizes: int, out: Array) -> Array:
    return deliver(eye(*sizes, dtype=out.dtype), out)


def _triangle(out: Array, x: Array, diagonal: int, side: int) -> Array:
    """`side` is 1 for the lower triangle and -1 for the upper."""
    require(x.ndim >= 2)
    diagonal = max(-x.shape[-2], min(diagonal, x.shape[-1]))
    distance = iota(x.shape[-2:], [-side, side], -side * diagonal)
    elementwise(_kept_unless_positive, bits(out), bits(x), distance)
    return out


@op("tril")
def tril(x: Array, diagonal: int) -> Array:
    return _triangle(empty(x.shape, x.dtype), x, diagonal, 1)


@op("triu")
def triu(x: Array, diagonal: int) -> Array:
    return _triangle(empty(x.shape, x.dtype), x, diagonal, -1)


@op("tril_")
def tril_(x: Array, diagonal: int) -> Array:
    return _triangle(x, x, diagonal, 1)


@op("triu_")
def triu_(x: Array, diagonal: int) -> Array:
    return _triangle(x, x, diagonal, -1)


def _indices(
    is_lower: bool, rows: int, columns: int, diagonal: int, dtype: torch.dtype | None, **options: Any
) -> Array:
    require_own_device(**options)
    require(min(rows, columns) >= 0 and dtype in (None, torch.int32, torch.int64))
    require(rows + columns < 2**31, "too large")
    diagonal = max(-rows, min(diagonal, columns))
    # Only the box around the triangle is visited.
    if is_lower:
        count, top, left = _lower_count.fn(rows, columns, diagonal), max(-diagonal, 0), 0
        box = rows - top, min(columns, rows + diagonal)
    else:
        count, top, left = rows * columns - _lower_count.fn(rows, columns, diagonal - 1), 0, max(diagonal, 0)
        box = min(rows, columns - diagonal), columns - left
    out = empty([2, count], dtype or torch.int64)
    row, column = iota(box, [1, 0], top), iota(box, [0, 1], left)
    for_each(_list_triangle, box, row, column, Pointer(out), count, columns, diagonal, is_lower)
    return out


@op("tril_indices")
def tril_indices(rows: int, columns: int, diagonal: int, **options: Any) -> Array:
    return _indices(True, rows, columns, diagonal, **options)


@op("triu_indices")
def triu_indices(rows: int, columns: int, diagonal: int, **options: Any) -> Array:
    return _indices(False, rows, columns, diagonal, **options)
