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

Margins = Sequence[tuple[int, int]]


@triton.jit(do_not_specialize=["frame_rows", "frame_sizes", "firsts", "ends"])
def _rearrange(
    out_ptr, out_rows, out_columns, x_ptr, x_rows, x_columns, TURNED: tl.constexpr, m, n, out_n,
    frame_ptr, frame_rows, frame_sizes, firsts, ends,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    row_tile, column_tile = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(out_n, COLUMNS)))
    rows, columns = row_tile * ROWS + tl.arange(0, ROWS), column_tile * COLUMNS + tl.arange(0, COLUMNS)
    if row_tile * ROWS < m:
        in_x = offsets(rows, m, x_rows, TURNED)
        tile = load_tile(x_ptr, in_x, rows < m, offsets(columns, n, x_columns, True), columns < n, TURNED)
        in_out = offsets(columns, n, out_columns, True)
        store_tile(out_ptr, tile, offsets(rows, m, out_rows, False), rows < m, in_out, columns < out_n, False)
    if frame_ptr is not None:
        place, is_margin = unravel(rows, frame_sizes), rows < 0
        for dim in tl.static_range(len(firsts)):
            is_margin |= (place[dim + 1] < firsts[dim]) | (place[dim + 1] >= ends[dim])
        zeros = tl.zeros((ROWS, COLUMNS), frame_ptr.dtype.element_ty)
        store_tile(
            frame_ptr, zeros, rows * out_n, is_margin & (rows < frame_rows), columns, columns < out_n, False
        )


def rearrange(out: Array, x: Array, frame: Array | None = None, margins: Margins = ()) -> Array:
    """Copies `x` into `out`, whose last dimension may be longer and then ends in zeros.

    If `out` is the inside of a contiguous `frame`, the margins are zeroed too.
    """
    order = [*(dim for dim in x.memory_order if dim != x.ndim - 1), x.ndim - 1]
    target, source = (Matrices(bits(each).permute(order).unsqueeze(0), x.ndim - 1) for each in (out, x))
    (_, m, n), out_n = source.shape, out.shape[-1]
    rows = m
    framing: tuple[Any, ...] = (None,) * 5
    if frame:
        rows, sizes = math.prod(frame.shape[:-1]), frame.shape[-1 - len(margins) : -1]
        ends = [size - after for size, (_, after) in zip(sizes, margins, strict=True)]
        framing = (bits(frame), rows, (0, *sizes), [before for before, _ in margins], ends)
    config = tiles("rearrange", columns=out_n)
    launch(
        _rearrange, cdiv(rows, config["ROWS"]) * cdiv(out_n, config["COLUMNS"]),
        target.array, target.rows, target.columns, source.array, source.rows, source.columns,
        source.is_turned, m, n, out_n, *framing, **config,
    )  # fmt: skip
    return out


def packed(x: Array, margins: Margins = (), multiple: int = 1) -> Array:
    """Contiguous, with margins on the dimensions before the last, which is rounded up to `multiple`."""
    first, channels = x.ndim - 1 - len(margins), cdiv(x.shape[-1], multiple) * multiple
    sizes = [size + sum(margin) for size, margin in zip(x.shape[first:-1], margins, strict=True)]
    shape = (*x.shape[:first], *sizes, channels)
    if shape == x.shape and x.is_contiguous:
        return x
    inside = frame = empty(shape, x.dtype)
    for dim, (before, _) in enumerate(margins, first):
        inside = inside.narrow(dim, before, x.shape[dim])
    rearrange(inside, x, frame if inside.shape != shape else None, margins)
    return frame
