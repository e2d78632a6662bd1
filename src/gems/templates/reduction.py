"""One kernel for every reduction over any dimensions of arrays of any strides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..language.blocks import TilePlace, apply_formula, convert, read_tile, reduce_with, store, unravel
from ..language.combiners import total_type
from ..meta.array import Array, Strides
from ..meta.declining import require
from ..meta.shapes import Shape, wrap_dims
from ..plan.builder import empty, fusible, on_cpu
from ..plan.launch import launch
from .operands import Operands
from .reduction_tiling import LoopBounds, ReductionTiling, locate, locate_result, steps_of


@dataclass(frozen=True)
class Reduction:
    """`finish(*combine(prepare(*operands), ...), *parameters)`.

    A total has one or more fields, such as the count and the mean, each with an identity and a dtype.

    `combine` takes the fields of two totals, in any order, and returns those of one. If it has only
    two parameters it is applied to each field separately, which is much faster on a CPU. Fields that depend
    on each other get that speed from `fold(*values, active, count, AXIS)`, which turns a whole tile
    into a total by plain sums and maxima.
    """

    combine: JITFunction
    identity: Sequence[int | float]
    dtypes: Sequence[torch.dtype]
    prepare: JITFunction | None = None  # By default the operands are the fields.
    finish: JITFunction | None = None  # By default the fields are the results.
    fold: JITFunction | None = None

    @property
    def merging(self) -> "Reduction":
        """The same reduction, of operands that are totals already."""
        return replace(self, prepare=None, fold=None)

    @property
    def arguments(self) -> dict[str, Any]:
        return {
            "identity": list(map(tl.constexpr, self.identity)), "field_types": self.dtypes,
            "PREPARE": self.prepare, "FOLD": self.fold, "COMBINE": self.combine,
            "PER_FIELD": len(self.combine.arg_names) == 2, "FINISH": self.finish,
        }  # fmt: skip


@triton.jit
def identity_totals(SHAPE: tl.constexpr, identity, field_types):
    totals: tl.tuple = ()
    for k in tl.static_range(len(field_types)):
        totals += (tl.full(SHAPE, identity[k], field_types[k]),)
    return totals


@triton.jit
def masked_totals(values, active, identity, field_types):
    masked: tl.tuple = ()
    for k in tl.static_range(len(field_types)):
        masked += (
            tl.where(active, convert(values[k], field_types[k]), tl.full((), identity[k], field_types[k])),
        )
    return masked


@triton.jit
def combined(left, right, COMBINE: tl.constexpr, PER_FIELD: tl.constexpr):
    if PER_FIELD:
        totals: tl.tuple = ()
        for k in tl.static_range(len(left)):
            totals += (COMBINE(left[k], right[k]),)
    else:
        totals = COMBINE(*left, *right)
    return totals


@triton.jit
def total_along(blocks, AXIS: tl.constexpr, COMBINE: tl.constexpr, PER_FIELD: tl.constexpr):
    if PER_FIELD:
        totals: tl.tuple = ()
        for k in tl.static_range(len(blocks)):
            totals += (reduce_with(blocks[k], AXIS, COMBINE),)
    else:
        totals = reduce_with(blocks, AXIS, COMBINE)
    return totals


@triton.jit
def _read_once(operand, strides, DTYPE: tl.constexpr, place, active):
    """What is read only once should not push other data out of the cache."""
    return read_tile(operand, strides, DTYPE, place, active, "evict_first")


@triton.jit
def total_of_step(
    tile, step, bounds, operands, strides, types, identity, field_types,
    PREPARE: tl.constexpr, FOLD: tl.constexpr, COMBINE: tl.constexpr, PER_FIELD: tl.constexpr,
    TILE: tl.constexpr, DEFERRED: tl.constexpr,
):  # fmt: skip
    coordinates, active, count = locate(tile, step, bounds, TILE)
    READ: tl.constexpr = _read_once if TILE.EVICTS_FIRST else read_tile
    if FOLD is not None:
        # The operands are not assigned to a name, which would make tensors of the constants among them.
        totals = FOLD(
            *apply_formula(
                PREPARE, READ, operands, strides, types,
                TilePlace(coordinates, bounds.kept, bounds.reduced, TILE.BROADCASTS_LOADS), active,
            ),
            active, count, TILE.AXIS,
        )  # fmt: skip
    else:
        values = apply_formula(
            PREPARE, READ, operands, strides, types,
            TilePlace(coordinates, bounds.kept, bounds.reduced, TILE.BROADCASTS_LOADS), active,
        )  # fmt: skip
        totals = masked_totals(values, active, identity, field_types)
        if not DEFERRED:
            totals = total_along(totals, TILE.AXIS, COMBINE, PER_FIELD)
    return totals


@triton.jit
def total_of_part(
    tile, bounds, operands, strides, types, identity, field_types,
    PREPARE: tl.constexpr, FOLD: tl.constexpr, COMBINE: tl.constexpr, PER_FIELD: tl.constexpr,
    TILE: tl.constexpr, DEFERRED: tl.constexpr,
):  # fmt: skip
    """If `DEFERRED`, each element of the tile keeps a total of its own until the last step."""
    if not DEFERRED:
        totals = identity_totals((TILE.KEPT,), identity, field_types)
    elif TILE.AXIS == 1:
        totals = identity_totals((TILE.KEPT, TILE.REDUCED), identity, field_types)
    else:
        totals = identity_totals((TILE.REDUCED, TILE.KEPT), identity, field_types)
    first, last = steps_of(tile, bounds)
    for step in range(first, last):
        new = total_of_step(
            tile, step, bounds, operands, strides, types, identity, field_types,
            PREPARE, FOLD, COMBINE, PER_FIELD, TILE, DEFERRED,
        )  # fmt: skip
        totals = combined(totals, new, COMBINE, PER_FIELD)
    if DEFERRED:
        totals = total_along(totals, TILE.AXIS, COMBINE, PER_FIELD)
    return totals


@triton.jit(do_not_specialize=["tile_counts"])
def _reduce(
    outputs, output_strides, operands, strides, types, parameters, identity, field_types, tile_counts, bounds,
    PREPARE: tl.constexpr, FOLD: tl.constexpr, COMBINE: tl.constexpr,
    PER_FIELD: tl.constexpr, FINISH: tl.constexpr, TILE: tl.constexpr, DEFERRED: tl.constexpr,
    INDEX: tl.constexpr,
):  # fmt: skip
    bounds, tile = LoopBounds(*bounds), unravel(tl.program_id(0).to(INDEX), tile_counts)
    totals = total_of_part(
        tile, bounds, operands, strides, types, identity, field_types,
        PREPARE, FOLD, COMBINE, PER_FIELD, TILE, DEFERRED,
    )  # fmt: skip
    if FINISH is not None:
        totals = (FINISH(*totals, *parameters),) if len(outputs) == 1 else FINISH(*totals, *parameters)
    for k in tl.static_range(len(outputs)):
        offsets, exists = locate_result(tile, output_strides[k], bounds, TILE)
        store(outputs[k] + offsets, totals[k], exists)


def reduced_dims(dims: int | Sequence[int] | None, rank: int) -> Shape:
    """None and an empty list mean all of them."""
    require(rank <= 64)
    return tuple(range(rank)) if dims is None or dims == [] else wrap_dims(dims, rank)


def reduced_shape(shape: Sequence[int], dims: Sequence[int], keepdim: bool) -> Shape:
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape) if keepdim or dim not in dims)


def shape_of(operands: Sequence[Any]) -> Shape:
    return getattr(operands[0], "operand", operands[0]).shape


@fusible
def reduce(
    reduction: Reduction,
    out: Array | Sequence[Array],
    operands: Sequence[Any],
    dims: Sequence[int],
    parameters: Sequence[Any] = (),
) -> None:
    """Reduces over `dims` of the first operand, to whose shape the others are broadcast.

    Operands are as for `elementwise`. `out` has the other dimensions, with or without ones for `dims`.
    """
    inputs = Operands(operands, shape_of(operands))
    tiling = ReductionTiling(
        "reduce", list(inputs.walked.values()), [out] if isinstance(out, Array) else out, dims
    )
    if tiling.parts > 1:
        reduce(reduction.merging, tiling.results, totals_of_parts(reduction, tiling, inputs), [0], parameters)
    else:
        strides = [Strides((0, *each.strides)) for each in tiling.results]
        _launch(reduction, tiling, inputs, tiling.results, strides, parameters)


def totals_of_parts(reduction: Reduction, tiling: ReductionTiling, inputs: Operands) -> list[Array]:
    """An array for each field, whose first dimension counts the parts."""
    totals = [empty((tiling.parts, *tiling.kept), dtype) for dtype in reduction.dtypes]
    _launch(replace(reduction, finish=None), tiling, inputs, totals, [each.strides for each in totals], ())
    return totals


def _launch(
    reduction: Reduction, tiling: ReductionTiling, inputs: Operands, outputs: list[Array],
    strides: list[Strides], parameters: Sequence[Any],
) -> None:  # fmt: skip
    launch(
        _reduce, tiling.grid, outputs, strides, *inputs.arguments(tiling.strides[: len(inputs.walked)]),
        parameters, DEFERRED=tiling.is_deferred and not reduction.fold, **reduction.arguments,
        **tiling.arguments,
    )  # fmt: skip


def precise_type(dtype: torch.dtype) -> torch.dtype:
    """For the ops in which torch on a CPU accumulates fp32 in fp64."""
    return torch.float64 if dtype == torch.float32 and on_cpu() else total_type(dtype)
