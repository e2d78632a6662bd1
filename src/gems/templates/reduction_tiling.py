"""How reductions, normalisations and scans are divided into tiles and programs.

A program owns a tile of the kept dimensions and steps along the reduced ones, with the contiguous
dimension last in the tile. Where that gives too few programs, the steps are split into parts. The split
depends on shapes alone, so results are the same on every run and thread count.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import triton
import triton.language as tl

from ..language.blocks import offset_of, unravel
from ..meta.array import Array, Strides
from ..meta.shapes import Shape, cdiv, coalesce, fit
from ..meta.symbolic import maximum, minimum
from .tile_config import RowTiles


@dataclass(frozen=True, kw_only=True)
class _ReductionTiles(RowTiles):
    """The vendors' reductions.toml explain the entries."""

    programs: int
    min_steps: int
    MIN_ROWS: int = 1
    DEFERRED: bool = False
    SPREADS: bool = False
    STREAMS: bool = False
    # `num_warps` and `maxnreg` for a kernel that only reads one array of a half type and writes another.
    half_to_half: tuple[int, int] | None = None


@dataclass(frozen=True)
class TileLayout:
    """The kernels' constant `TILE`. Triton 3.6 needs the fields wrapped, to put them in tuples."""

    KEPT: tl.constexpr  # The tile's size along the innermost kept dimension.
    REDUCED: tl.constexpr  # Its size along the innermost reduced one.
    AXIS: tl.constexpr  # Which of the tile's two axes is reduced.
    BROADCASTS_LOADS: tl.constexpr  # An operand that is constant along one axis is loaded once.
    EVICTS_FIRST: tl.constexpr  # Operands are read only once, and should not stay in the cache.


class LoopBounds(NamedTuple):
    """A launch passes these as a plain tuple, and a kernel names them again: `LoopBounds(*bounds)`."""

    kept: Any  # The size of the innermost kept dimension.
    reduced: Any  # That of the innermost reduced one.
    step_counts: Any  # Along each reduced dimension.
    steps: Any  # Their product.
    steps_in_part: Any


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
        kept, kept_strides = _coalesced(
            [each.permute(kept_order) for each in arrays]
            + [each.permute([kept_dims.index(dim) for dim in kept_order]) for each in views]
        )
        reduced, reduced_strides = _coalesced([each.permute(reduced_order) for each in arrays])
        is_inner = kept == (1,) or (
            reduced != (1,) and abs(reduced_strides[0][-1]) < abs(kept_strides[0][-1])
        )

        self.kept = kept
        # In the order of `locate`'s coordinates: the outer dimensions of both kinds, then the tile's two.
        self.strides = [
            Strides((*of_kept[:-1], *of_reduced[:-1], of_kept[-1], of_reduced[-1]))
            for of_kept, of_reduced in zip(kept_strides, reduced_strides, strict=False)
        ]
        self.results = [
            each.as_strided(kept, own) for each, own in zip(results, kept_strides[len(arrays) :], strict=True)
        ]
        tiles = _ReductionTiles.look_up(
            table, layout="inner" if is_inner else "outer", kept=kept[-1], reduced=reduced[-1],
            elements=first.numel, itemsize=first.dtype.itemsize,
        )  # fmt: skip
        width, height = (reduced[-1], kept[-1]) if is_inner else (kept[-1], reduced[-1])
        most_rows, columns = tiles.shape(width)
        rows = fit(height, tiles.MIN_ROWS, most_rows)
        kept_block, reduced_block = (rows, columns) if is_inner else (columns, rows)

        tile_counts = [*kept[:-1], cdiv(kept[-1], kept_block)]
        step_counts = [*reduced[:-1], cdiv(reduced[-1], reduced_block)]
        self.steps, tile_count = math.prod(step_counts), math.prod(tile_counts)
        wanted_parts = minimum(tiles.programs // maximum(tile_count, 1), self.steps // tiles.min_steps)
        steps_in_part = maximum(cdiv(self.steps, maximum(wanted_parts, 1)), 1)
        self.parts = maximum(cdiv(self.steps, steps_in_part), 1)
        self.grid = self.parts * tile_count
        self.is_deferred = tiles.DEFERRED
        layout = kept_block, reduced_block, int(is_inner), tiles.SPREADS, tiles.STREAMS
        options = tiles.launch_options
        if tiles.half_to_half and _bytes_of_an_element(arrays) <= 4:
            options = options | dict(zip(("num_warps", "maxnreg"), tiles.half_to_half, strict=True))
        self.arguments = options | {
            "tile_counts": [self.parts, *tile_counts],
            "bounds": LoopBounds(kept[-1], reduced[-1], step_counts, self.steps, steps_in_part),
            "TILE": TileLayout(*map(tl.constexpr, layout)),
        }


def _bytes_of_an_element(arrays: Sequence[Array]) -> int:
    """In all the arrays that are not broadcast."""
    return sum(each.dtype.itemsize for each in arrays if not each.may_overlap_itself)


def _coalesced(arrays: list[Array]) -> tuple[Shape, list[Shape]]:
    sizes, strides = coalesce(arrays[0].shape, [array.strides for array in arrays])
    # A stride of 0 for a missing dimension lets a GPU see that the other one's accesses are aligned.
    return sizes or (1,), [own or (0,) for own in strides]


@triton.jit
def steps_of(tile, bounds):
    """The range of a program's steps. `tile` is its id unravelled in `tile_counts`: the part comes first."""
    first = tile[0] * bounds.steps_in_part
    return first, tl.minimum(first + bounds.steps_in_part, bounds.steps)


@triton.jit
def locate(tile, step, bounds, TILE: tl.constexpr):
    """A step's coordinates, the mask of the elements that exist, and their number along the reduced axis."""
    steps = unravel(step, bounds.step_counts)
    start = steps[len(steps) - 1] * TILE.REDUCED
    kept = tl.expand_dims(tile[len(tile) - 1] * TILE.KEPT + tl.arange(0, TILE.KEPT), TILE.AXIS)
    reduced = tl.expand_dims(start + tl.arange(0, TILE.REDUCED), 1 - TILE.AXIS)
    coordinates = tile[1 : len(tile) - 1] + steps[: len(steps) - 1] + (kept, reduced)
    active = (kept < bounds.kept) & (reduced < bounds.reduced)
    return coordinates, active, tl.minimum(bounds.reduced - start, TILE.REDUCED)


@triton.jit
def locate_result(tile, strides, bounds, TILE: tl.constexpr):
    """The offsets and mask of a program's results, in an array whose first dimension counts the parts."""
    kept = tile[len(tile) - 1] * TILE.KEPT + tl.arange(0, TILE.KEPT)
    return offset_of(tile[: len(tile) - 1] + (kept,), strides), kept < bounds.kept
