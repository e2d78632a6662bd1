"""One kernel for every read through an index.

Where the index is the same along a row, it is loaded and checked once, and the row is a plain copy.
"""

import math

import triton
import triton.language as tl

from ..language.blocks import offset_of, unravel
from ..meta.array import Array, Strides
from ..meta.declining import require
from ..meta.shapes import cdiv, coalesce, fit
from ..plan.builder import on_cpu
from ..plan.launch import launch, tiles
from .copying import bits
from .indexed_view import IndexedView, resolve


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
    index, is_valid = resolve(index, extent, WRAPS)
    tl.device_assert(is_valid, "index out of range")
    index = tl.where(is_valid, index, 0).to(INDEX)
    values = tl.load(x_ptr + index * index_stride + offset_of(coordinates, x_strides), active)
    tl.store(out_ptr + offset_of(coordinates, out_strides), values, active)


def gather(out: Array, places: IndexedView) -> Array:
    """Copies the elements at `places` into `out`, which has their shape and dtype. Checks the index."""
    if not out.numel:
        if on_cpu():  # Some of torch's kernels look at the index even so.
            places.check()
        return out
    require(places.extent)
    order = out.memory_order
    sizes, strides = coalesce(
        [out.shape[dim] for dim in order],
        [[own[dim] for dim in order] for own in (out.strides, places.strides, places.index.strides)],
    )
    missing = max(2 - len(sizes), 0)
    sizes, strides = (1,) * missing + sizes, [(0,) * missing + own for own in strides]
    whole_rows = strides[-1][-1] == 0
    layout = "rows" if whole_rows else "flat" if missing else "elements"
    config = tiles("gather", layout=layout, columns=sizes[-1], itemsize=out.dtype.itemsize)
    columns = fit(sizes[-1], config.pop("MIN_COLUMNS"), config.pop("MAX_COLUMNS"))
    rows = max(config.pop("BLOCK") // columns, 1)
    counts = [*sizes[:-2], cdiv(sizes[-2], rows), cdiv(sizes[-1], columns)]
    launch(
        _gather, math.prod(counts), bits(out), bits(places.array), places.index, *map(Strides, strides),
        sizes, counts, places.extent, places.step, places.wraps, whole_rows, rows, columns, **config,
    )  # fmt: skip
    return out
