"""Stream compaction: the elements that a mask selects, or their coordinates, in order.

One kernel counts the selected elements of each block. The counts' prefix sum tells each block where its
own go, and a second kernel ranks and stores them. So nothing as large as the mask is ever written.
"""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call
from ...language.blocks import unravel
from ...meta.array import Array
from ...meta.shapes import cdiv
from ...plan.builder import empty, empty_of_count, read_to_host
from ...plan.launch import launch, tiles
from ...templates.copying import bits, contiguous


@triton.jit
def _read_block(mask_ptr, size, BLOCK: tl.constexpr, INDEX: tl.constexpr):
    positions = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    return positions, tl.load(mask_ptr + positions, positions < size, 0) != 0


@triton.jit
def _count_selected(counts_ptr, mask_ptr, size, BLOCK: tl.constexpr, INDEX: tl.constexpr):
    _, is_selected = _read_block(mask_ptr, size, BLOCK, INDEX)
    tl.store(counts_ptr + tl.program_id(0), tl.sum(is_selected.to(tl.int32)))


@triton.jit(do_not_specialize=["shape"])
def _store_selected(
    out_ptr, values_ptr, shape, ends_ptr, mask_ptr, size, BLOCK: tl.constexpr, INDEX: tl.constexpr
):
    """Without values it stores coordinates, one column of `out` for each dimension."""
    block = tl.program_id(0)
    start = tl.load(ends_ptr + block - 1, block > 0, 0).to(INDEX)
    if tl.load(ends_ptr + block) > start:
        positions, is_selected = _read_block(mask_ptr, size, BLOCK, INDEX)
        ranks = start + tl.cumsum(is_selected.to(tl.int32), 0) - 1
        if values_ptr is None:
            total, coordinates = tl.load(ends_ptr + tl.num_programs(0) - 1), unravel(positions, shape)
            for dim in tl.static_range(len(shape)):
                tl.store(out_ptr + dim * total + ranks, coordinates[dim], is_selected)
        else:
            tl.store(out_ptr + ranks, tl.load(values_ptr + positions, positions < size), is_selected)


def selected_coordinates(mask: Array, *, only_returned: bool = False) -> Array:
    """Column-major, as `nonzero` gives them.

    If the caller has no use for the result but to return it, the plan is kept for later calls.
    """
    return _compact(mask, None, torch.int64, [mask.ndim], only_returned)


def selected_values(values: Array, mask: Array, *, only_returned: bool = False) -> Array:
    return _compact(mask, bits(contiguous(values)), values.dtype, [], only_returned)


def _compact(
    mask: Array, values: Array | None, dtype: torch.dtype, columns: list[int], only_returned: bool
) -> Array:
    if not mask.numel:
        return _empty_rows(0, dtype, columns)
    config, mask = tiles("compaction"), bits(contiguous(mask))
    blocks = cdiv(mask.numel, config["BLOCK"])
    launch(_count_selected, blocks, counts := empty([blocks], torch.int32), mask, mask.numel, **config)
    ends = call("cumsum", counts, 0, dtype=torch.int64)
    count = ends.select(0, blocks - 1)
    if only_returned:
        out = empty_of_count(count, mask.numel, dtype, columns)
    else:
        out = _empty_rows(read_to_host(count), dtype, columns)
    if out.numel:
        shape = () if values else mask.shape
        launch(_store_selected, blocks, bits(out), values, shape, ends, mask, mask.numel, **config)
    return out


def _empty_rows(rows: int, dtype: torch.dtype, columns: list[int]) -> Array:
    return empty([rows, *columns], dtype, [1, rows][: 1 + len(columns)])
