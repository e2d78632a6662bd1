"""How reductions, normalisations and scans walk their arrays.

A program owns a tile of the kept dimensions and steps along the reduced ones, with the contiguous
dimension last in the tile. Where that gives too few programs, the steps are cut into parts. The cut
depends on shapes alone, so results are the same on every run and thread count.
"""

import math
from collections.abc import Sequence

import triton
import triton.language as tl

from ..language.blocks import offset_of, unravel
from ..meta.array import Array, Strides
from ..meta.shapes import Shape, cdiv, coalesce, fit
from ..plan.launch import tiles


class ReductionTiling:
    """`arrays` have one shape, and the first decides the order. `results` have only its kept dimensions."""

    def __init__(
        self, table: str, arrays: Sequence[Array], results: Sequence[Array], dims: Sequence[int]
    ) -> None:
        first = arrays[0]
        kept_order = [dim for dim in first.memory_order if dim not in dims]
        reduced_order = [dim for dim in first.memory_order if dim in dims]
        kept_dims = sorted(kept_order)
        views = [each.view(*(first.shape[dim] for dim in kept_dims)) for each in results]
        kept, kept_strides = _merged(
            [each.permute(kept_order) for each in arrays]
            + [each.permute([kept_dims.index(dim) for dim in kept_order]) for each in views]
        )
        reduced, reduced_strides = _merged([each.permute(reduced_order) for each in arrays])
        is_inner = kept == (1,) or (
            reduced != (1,) and abs(reduced_strides[0][-1]) < abs(kept_strides[0][-1])
        )

        self.kept = kept
        self.strides = [
            Strides((*own[:-1], *others[:-1], own[-1], others[-1]))
            for own, others in zip(kept_strides, reduced_strides, strict=False)
        ]
        self.results = [
            each.as_strided(kept, own) for each, own in zip(results, kept_strides[len(arrays) :], strict=True)
        ]
        config = tiles(
            table, layout="inner" if is_inner else "outer", kept=kept[-1], reduced=reduced[-1],
            elements=first.numel, itemsize=first.dtype.itemsize,
        )  # fmt: skip
        width, height = (reduced[-1], kept[-1]) if is_inner else (kept[-1], reduced[-1])
        columns = fit(width, config.pop("MIN_COLUMNS"), config.pop("MAX_COLUMNS"))
        rows = fit(height, config.pop("MIN_ROWS", 1), max(config.pop("BLOCK") // columns, 1))
        kept_block, reduced_block = (rows, columns) if is_inner else (columns, rows)

        tile_counts = [*kept[:-1], cdiv(kept[-1], kept_block)]
        step_counts = [*reduced[:-1], cdiv(reduced[-1], reduced_block)]
        self.steps, tile_count = math.prod(step_counts), math.prod(tile_counts)
        wanted = min(config.pop("programs") // max(tile_count, 1), self.steps // config.pop("min_steps"))
        steps_in_part = max(cdiv(self.steps, max(wanted, 1)), 1)
        self.parts = max(cdiv(self.steps, steps_in_part), 1)
        self.grid = self.parts * tile_count
        self.is_deferred = config.pop("DEFERRED", False)
        reading = config.pop("SPREADS", False), config.pop("STREAMS", False)
        self.arguments = config | {
            "tile_counts": [self.parts, *tile_counts],
            "extent": (kept[-1], reduced[-1], step_counts, self.steps, steps_in_part, *reading),
            "AXIS": int(is_inner), "KEPT": kept_block, "REDUCED": reduced_block,
        }  # fmt: skip


def _merged(arrays: list[Array]) -> tuple[Shape, list[Shape]]:
    sizes, strides = coalesce(arrays[0].shape, [array.strides for array in arrays])
    # A stride of 0 for a missing dimension lets a GPU see that the other one's accesses are aligned.
    return sizes or (1,), [own or (0,) for own in strides]


@triton.jit
def steps_of(tile, extent):
    """The range of a program's steps. `tile` is its id, unravelled in `tile_counts`."""
    first = tile[0] * extent[4]
    return first, tl.minimum(first + extent[4], extent[3])


@triton.jit
def locate(tile, step, extent, AXIS: tl.constexpr, KEPT: tl.constexpr, REDUCED: tl.constexpr):
    """A step's coordinates, the mask of the elements that exist, and their number along the axis."""
    place = unravel(step, extent[2])
    start = place[len(place) - 1] * REDUCED
    kept = tl.expand_dims(tile[len(tile) - 1] * KEPT + tl.arange(0, KEPT), AXIS)
    reduced = tl.expand_dims(start + tl.arange(0, REDUCED), 1 - AXIS)
    coordinates = tile[1 : len(tile) - 1] + place[: len(place) - 1] + (kept, reduced)
    return coordinates, (kept < extent[0]) & (reduced < extent[1]), tl.minimum(extent[1] - start, REDUCED)


@triton.jit
def locate_result(tile, strides, extent, KEPT: tl.constexpr):
    """The offsets and mask of a program's results, in an array whose first dimension counts the parts."""
    kept = tile[len(tile) - 1] * KEPT + tl.arange(0, KEPT)
    return offset_of(tile[: len(tile) - 1] + (kept,), strides), kept < extent[0]
