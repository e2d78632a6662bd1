"""One kernel for every read through an index.

Where the index is the same along a row, it is loaded and checked once, and the row is a plain copy.
"""

import math

import triton
import triton.language as tl

from ..language.blocks import offset_of, unravel
from ..meta.array import Array, Strides
from ..meta.declining import require
from ..meta.shapes import cdiv, coalesce
from ..plan.builder import on_cpu
from ..plan.launch import launch
from .copying import bits
from .indexed_view import IndexedView, wrap_index
from .tile_config import RowTiles


@triton.jit
def _gather(
    out_ptr, x_ptr, index_ptr, out_strides, x_strides, index_strides, sizes, tile_counts, extent,
    index_stride, WRAPS: tl.constexpr, WHOLE_ROWS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
):  # fmt: skip
    RANK: tl.constexpr = len(sizes)
    tile = unravel(tl.program_id(0).to(INDEX), tile_counts)
    row = (tile[RANK - 2] * ROWS + tl.arange(0, ROWS))[:, None]
    column = (tile[RANK - 1] * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    coordinates = tile[: RANK - 2] + (row, column)
    active = (row < sizes[RANK - 2]) & (column < sizes[RANK - 1])
    if WHOLE_ROWS:
        index = tl.load(
            index_ptr + offset_of(coordinates[: RANK - 1], index_strides), row < sizes[RANK - 2], 0
        )
    else:
        index = tl.load(index_ptr + offset_of(coordinates, index_strides), active, 0)
    index, is_valid = wrap_index(index, extent, WRAPS)
    tl.device_assert(is_valid, "index out of range")
    index = tl.where(is_valid, index, 0).to(INDEX)
    values = tl.load(x_ptr + index * index_stride + offset_of(coordinates, x_strides), active)
    tl.store(out_ptr + offset_of(coordinates, out_strides), values, active)


def gather(out: Array, view: IndexedView) -> Array:
    """Copies `view` into `out`, which has its shape and dtype. Checks the index."""
    if not out.numel:
        if on_cpu():  # Some of torch's kernels look at the index even so.
            view.check()
        return out
    require(view.extent)
    order = out.memory_order
    sizes, strides = coalesce(
        [out.shape[dim] for dim in order],
        [[own[dim] for dim in order] for own in (out.strides, view.strides, view.index.strides)],
    )
    missing = max(2 - len(sizes), 0)
    sizes, strides = (1,) * missing + sizes, [(0,) * missing + own for own in strides]
    out_strides, x_strides, index_strides = map(Strides, strides)
    whole_rows = index_strides[-1] == 0
    layout = "rows" if whole_rows else "flat" if missing else "elements"
    tiles = RowTiles.look_up("gather", layout=layout, columns=sizes[-1], itemsize=out.dtype.itemsize)
    rows, columns = tiles.shape(sizes[-1])
    counts = [*sizes[:-2], cdiv(sizes[-2], rows), cdiv(sizes[-1], columns)]
    launch(
        _gather, math.prod(counts), bits(out), bits(view.array), view.index, out_strides, x_strides,
        index_strides, sizes, counts, view.extent, view.index_stride, view.wraps, whole_rows, rows, columns,
        **tiles.launch_options,
    )  # fmt: skip
    return out
