"""Copies that put channels innermost and zeros all round, so that a window is a few contiguous runs."""

import math
from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl

from ...language.blocks import unravel
from ...meta.array import Array
from ...meta.shapes import cdiv
from ...plan.builder import empty
from ...plan.launch import launch, tiles
from ...templates.copying import bits
from .matrices import Matrices, load_tile, offsets, store_tile

Padding = Sequence[tuple[int, int]]


@triton.jit(do_not_specialize=["padded_rows", "padded_sizes", "firsts", "ends"])
def _rearrange(
    out_ptr, out_rows, out_columns, x_ptr, x_rows, x_columns, COLUMN_MAJOR: tl.constexpr, m, n, out_n,
    padded_ptr, padded_rows, padded_sizes, firsts, ends,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    row_tile, column_tile = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(out_n, COLUMNS)))
    rows, columns = row_tile * ROWS + tl.arange(0, ROWS), column_tile * COLUMNS + tl.arange(0, COLUMNS)
    if row_tile * ROWS < m:
        x_row_offsets = offsets(rows, m, *x_rows, COLUMN_MAJOR)
        x_column_offsets = offsets(columns, n, *x_columns, True)
        tile = load_tile(x_ptr, x_row_offsets, rows < m, x_column_offsets, columns < n, COLUMN_MAJOR)
        column_offsets = offsets(columns, n, *out_columns, True)
        row_offsets = offsets(rows, m, *out_rows, False)
        store_tile(out_ptr, tile, row_offsets, rows < m, column_offsets, columns < out_n, False)
    if padded_ptr is not None:
        coordinates, is_padding = unravel(rows, padded_sizes), rows < 0
        for dim in tl.static_range(len(firsts)):
            is_padding |= (coordinates[dim + 1] < firsts[dim]) | (coordinates[dim + 1] >= ends[dim])
        zeros = tl.zeros((ROWS, COLUMNS), padded_ptr.dtype.element_ty)
        is_padding &= rows < padded_rows
        store_tile(padded_ptr, zeros, rows * out_n, is_padding, columns, columns < out_n, False)


def rearrange(out: Array, x: Array, padded: Array | None = None, padding: Padding = ()) -> Array:
    """Copies `x` into `out`, whose last dimension may be longer and then ends in zeros.

    If `out` is the inside of a contiguous `padded`, the padding is zeroed too.
    """
    order = [*(dim for dim in x.memory_order if dim != x.ndim - 1), x.ndim - 1]
    target, source = (Matrices(bits(each).permute(order).unsqueeze(0), x.ndim - 1) for each in (out, x))
    (_, m, n), out_n = source.shape, out.shape[-1]
    rows = m
    padding_arguments: tuple[Any, ...] = (None,) * 5
    if padded:
        rows, sizes = math.prod(padded.shape[:-1]), padded.shape[-1 - len(padding) : -1]
        ends = [size - after for size, (_, after) in zip(sizes, padding, strict=True)]
        padding_arguments = (bits(padded), rows, (0, *sizes), [before for before, _ in padding], ends)
    config = tiles("rearrange", columns=out_n)
    launch(
        _rearrange, cdiv(rows, config["ROWS"]) * cdiv(out_n, config["COLUMNS"]),
        target.array, target.rows, target.columns, source.array, source.rows, source.columns,
        source.is_column_major, m, n, out_n, *padding_arguments, **config,
    )  # fmt: skip
    return out


def packed(x: Array, padding: Padding = (), multiple: int = 1) -> Array:
    """Contiguous, with padding on the dimensions before the last, which is rounded up to `multiple`."""
    first, channels = x.ndim - 1 - len(padding), cdiv(x.shape[-1], multiple) * multiple
    sizes = [size + sum(sides) for size, sides in zip(x.shape[first:-1], padding, strict=True)]
    shape = (*x.shape[:first], *sizes, channels)
    if shape == x.shape and x.is_contiguous:
        return x
    inside = padded = empty(shape, x.dtype)
    for dim, (before, _) in enumerate(padding, first):
        inside = inside.narrow(dim, before, x.shape[dim])
    rearrange(inside, x, padded if inside.shape != shape else None, padding)
    return padded
