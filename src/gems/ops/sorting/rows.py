"""The stable sort of a matrix's rows, on which the whole family builds.

Packed keys are sorted in runs, the runs are merged, and the values are fetched by their positions.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from ...meta.array import Array
from ...meta.declining import require
from ...meta.shapes import cdiv, fit
from ...plan.builder import empty
from ...plan.launch import launch, workers
from ...templates.copying import bits, copy
from ...templates.elementwise import elementwise
from ...templates.operands import Pointer
from ...templates.tile_config import TileConfig
from .keys import KEY_TYPES, key_of, packed_key_type, position_in, row_starts, unpack
from .merging import merge_passes, merge_runs
from .runs import RADIX, by_comparing_all, by_network, by_radix

Allocate = Callable[[Sequence[int], torch.dtype], Array]


class Ordered(NamedTuple):
    values: Array
    positions: Array  # Where the values came from.


@dataclass(frozen=True, kw_only=True)
class _SortTiles(TileConfig):
    method: str  # "network", "comparing_all" or "radix": the kernel that sorts a run.
    MAX_RUN: int
    MIN_RUN: int = 1
    BLOCK: int = 1  # How many keys the network holds, or the radix sort packs, at once.
    ROWS: int = 1  # For each program of "comparing_all".
    programs_per_worker: int = 1  # Of "radix".

    def run_length(self, size: int) -> int:
        return fit(size, self.MIN_RUN, self.MAX_RUN)


def as_rows(x: Array, dim: int, allocate: Allocate = empty) -> Array:
    """A contiguous matrix whose rows run along `dim`."""
    x = x.movedim(dim, -1) if x.ndim else x.unsqueeze(0)
    dense = x if x.is_contiguous else copy(allocate(x.shape, x.dtype), x)
    return dense.view(math.prod(x.shape[:-1]), x.shape[-1])


def empty_ordered(x: Array, kept: int, allocate: Allocate = empty) -> Ordered:
    return Ordered(allocate([x.shape[0], kept], x.dtype), allocate([x.shape[0], kept], torch.int64))


def sort_scratch(dtype: torch.dtype, size: int, kept: int) -> int:
    """About how many bytes `sort_rows` allocates for each row, beside its results."""
    key_bytes = packed_key_type(dtype, size).itemsize
    spare_bytes = 0 if (kept, key_bytes) == (size, 8) else key_bytes
    return size * (spare_bytes + (4 + 2 * key_bytes if dtype.itemsize == 8 else key_bytes))


def sort_rows(
    x: Array, descending: bool = False, kept: int | None = None, allocate: Allocate = empty
) -> Ordered:
    """`x` is contiguous. Only the first `kept` of each sorted row are returned."""
    size = x.shape[1]
    require(size < 2**31, "too large")
    kept = size if kept is None else kept
    values, positions = results = empty_ordered(x, kept, allocate)
    if not values.numel:
        return results
    x, flip = x.bitcast(torch.uint8) if x.dtype == torch.bool else x, -int(descending)
    tiles, key_type = _SortTiles.look_up("sort", size=size), packed_key_type(x.dtype, size)
    if tiles.method == "network" and size <= tiles.MAX_RUN and x.dtype.itemsize < 8:
        _launch_network(x, flip, tiles, [values.bitcast(x.dtype), positions])
        return results

    spare = None
    if tiles.method == "radix" or size > tiles.MAX_RUN:
        # The positions are written last, so until then their memory is free.
        spare = positions if (kept, key_type) == (size, torch.int64) else allocate(x.shape, key_type)
    if x.dtype.itemsize == 8:
        _sort_by_halves(x, flip, tiles, spare, results, allocate)
    else:
        keys = _sorted_keys(x, flip, tiles, spare, allocate).narrow(1, 0, kept)
        elementwise(unpack, [bits(values), positions], keys, row_starts(x), Pointer(bits(x)))
    return results


def _sorted_keys(x: Array, flip: int, tiles: _SortTiles, spare: Array | None, allocate: Allocate) -> Array:
    """The packed keys of `x`, in order. Merges and radix sorts need `spare`, an array like the result."""
    rows, size = x.shape
    run = tiles.run_length(size)
    out = keys = allocate(x.shape, packed_key_type(x.dtype, size))
    if spare and merge_passes(size, run) % 2:  # Each pass moves the keys to the other array.
        keys, spare = spare, out

    if tiles.method == "network":
        _launch_network(x, flip, tiles, [keys])
    elif tiles.method == "comparing_all":
        assert size <= run
        launch(
            by_comparing_all, cdiv(rows, tiles.ROWS), x, keys, rows, size, flip, tiles.ROWS, run,
            **tiles.launch_options,
        )  # fmt: skip
    else:
        rows_each, runs = cdiv(rows, workers() * tiles.programs_per_worker), cdiv(size, run)
        programs, digits = cdiv(rows, rows_each) * runs, KEY_TYPES[x.dtype.itemsize].itemsize
        histograms = allocate([programs, digits, RADIX.value], torch.int32)
        launch(
            by_radix, programs, x, keys, spare, histograms, rows, size, min(run, size), runs, rows_each, flip,
            digits, tiles.BLOCK, **tiles.launch_options,
        )  # fmt: skip
    if spare:
        merge_runs(keys, spare, run)
    return out


def _launch_network(x: Array, flip: int, tiles: _SortTiles, outputs: list[Array]) -> None:
    rows, size = x.shape
    run = tiles.run_length(size)
    rows_each, runs = max(tiles.BLOCK // run, 1), cdiv(size, run)
    vector = 1 if size % 16 else 16 // x.dtype.itemsize
    launch(
        by_network, cdiv(rows, rows_each) * runs, x, outputs, rows, size, outputs[0].shape[1], runs, flip,
        packed_key_type(x.dtype, size), rows_each, run, vector, **tiles.launch_options,
    )  # fmt: skip


@triton.jit
def _lower_half(x, flip):
    return key_of(x, flip).to(tl.int32) ^ -(2**31)  # This half is unsigned, but is sorted as signed.


@triton.jit
def _upper_half(by_lower, row_start, x_ptr, flip, active):
    return (key_of(unpack(by_lower, row_start, x_ptr, active)[0], flip) >> 32).to(tl.int32)


@triton.jit
def _unpack_twice(by_upper, row_start, by_lower_ptr, x_ptr, active):
    by_lower = tl.load(by_lower_ptr + (row_start + position_in(by_upper)), active)
    return unpack(by_lower, row_start, x_ptr, active)


def _sort_by_halves(
    x: Array, flip: int, tiles: _SortTiles, spare: Array | None, results: Ordered, allocate: Allocate
) -> None:
    """A 64-bit key leaves no room for a position. Sorts by its lower half, then stably by its upper one."""
    halves, starts = allocate(x.shape, torch.int32), row_starts(x)
    elementwise(_lower_half, halves, x, flip)
    by_lower = _sorted_keys(halves, 0, tiles, spare, allocate)
    elementwise(_upper_half, halves, by_lower, starts, Pointer(x), flip)
    by_upper = _sorted_keys(halves, 0, tiles, spare, allocate)
    outputs, kept = [bits(results.values), results.positions], results.values.shape[1]
    elementwise(
        _unpack_twice, outputs, by_upper.narrow(1, 0, kept), starts, Pointer(by_lower), Pointer(bits(x))
    )
