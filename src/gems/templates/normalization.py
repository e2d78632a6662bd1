"""One kernel for every op that reduces a row to statistics and then maps the row with them.

A row that fits a tile is read once. A longer one is read twice by one program, the second time from
the cache. Where the rows are too few to fill the device, a reduction and a map do the work.
"""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..language.blocks import TilePlace, apply_formula, concatenated, offset_of, read_tile, store, unravel
from ..meta.array import Array, Strides
from ..plan.builder import empty, fusible
from ..plan.launch import launch
from .copying import copy
from .elementwise import elementwise
from .operands import Operands
from .reduction import Reduction, reduce, reduced_shape, shape_of, total_of_part, total_of_step
from .reduction_tiling import LoopBounds, ReductionTiling, locate, locate_result


@triton.jit
def _map_step(
    tile, step, bounds, outputs, output_strides, operands, strides, types,
    FORMULA: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    coordinates, active, _ = locate(tile, step, bounds, TILE)
    results = apply_formula(
        FORMULA, read_tile, operands, strides, types,
        TilePlace(coordinates, bounds.kept, bounds.reduced, TILE.BROADCASTS_LOADS), active,
    )  # fmt: skip
    for k in tl.static_range(len(outputs)):
        store(outputs[k] + offset_of(coordinates, output_strides[k]), results[k], active)


@triton.jit
def _normalize(
    outputs, output_strides, saved, saved_strides, operands, strides, types, extras, extra_strides,
    extra_types, nones, parameters, identity, field_types, tile_counts, bounds,
    FORMULA: tl.constexpr, PREPARE: tl.constexpr, FOLD: tl.constexpr, COMBINE: tl.constexpr,
    PER_FIELD: tl.constexpr, FINISH: tl.constexpr, ONE_STEP: tl.constexpr, TILE: tl.constexpr,
    STATISTICS: tl.constexpr, DEFERRED: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """With `ONE_STEP` no loop or store lies between the two passes, so Triton merges their common loads.

    `nones` has a None for each statistic: as operands of the formula they have no strides and no type.
    """
    bounds = LoopBounds(*bounds)
    tile, first = unravel(tl.program_id(0).to(INDEX), tile_counts), tl.zeros((), INDEX)
    if ONE_STEP:
        totals = total_of_step(
            tile, first, bounds, operands, strides, types, identity, field_types,
            PREPARE, FOLD, COMBINE, PER_FIELD, TILE, False,
        )  # fmt: skip
    else:
        totals = total_of_part(
            tile, bounds, operands, strides, types, identity, field_types,
            PREPARE, FOLD, COMBINE, PER_FIELD, TILE, DEFERRED,
        )  # fmt: skip
    if FINISH is not None:
        totals = (FINISH(*totals, *parameters),) if STATISTICS == 1 else FINISH(*totals, *parameters)

    statistics: tl.tuple = ()
    for k in tl.static_range(STATISTICS):
        statistics += (tl.expand_dims(totals[k], TILE.AXIS),)
    if ONE_STEP:
        _map_step(
            tile, first, bounds, outputs, output_strides, concatenated(statistics, operands, extras),
            concatenated(nones, strides, extra_strides), concatenated(nones, types, extra_types),
            FORMULA, TILE,
        )  # fmt: skip
    else:
        for step in range(bounds.steps):
            _map_step(
                tile, step, bounds, outputs, output_strides, concatenated(statistics, operands, extras),
                concatenated(nones, strides, extra_strides), concatenated(nones, types, extra_types),
                FORMULA, TILE,
            )  # fmt: skip

    for k in tl.static_range(STATISTICS):
        if saved_strides[k] is not None:
            offsets, exists = locate_result(tile, saved_strides[k], bounds, TILE)
            store(saved[k] + offsets, totals[k], exists)


@fusible
def normalize(
    reduction: Reduction,
    formula: JITFunction,
    out: Array | Sequence[Array],
    operands: Sequence[Any],
    dims: Sequence[int],
    saved: Sequence[Array | None],
    extras: Sequence[Any] = (),
    parameters: Sequence[Any] = (),
) -> None:
    """Stores `formula(*statistics, *operands, *extras)`, where the statistics are `reduce`'s results.

    `saved` has an entry for each statistic: an array that is to receive it, or None.
    """
    shape, outputs = shape_of(operands), [out] if isinstance(out, Array) else list(out)
    inputs, extra_inputs = Operands(operands, shape), Operands(extras, shape)
    arrays = [*inputs.walked.values(), *extra_inputs.walked.values(), *outputs]
    tiling = ReductionTiling("normalize", arrays, list(filter(None, saved)), dims)
    if tiling.parts > 1:
        statistics = [_statistic(reduction, reduced_shape(shape, dims, True), each) for each in saved]
        reduce(reduction, statistics, operands, dims, parameters)
        elementwise(formula, outputs, *statistics, *operands, *extras)
        for wanted, statistic in zip(saved, statistics, strict=True):
            if wanted and wanted.buffer is not statistic.buffer:
                copy(wanted, statistic.view(*wanted.shape))
        return

    results = iter(tiling.results)
    saved_strides = [each and Strides((0, *next(results).strides)) for each in saved]
    launch(
        _normalize, tiling.grid, outputs, tiling.strides[-len(outputs) :], saved, saved_strides,
        *inputs.arguments(tiling.strides[: len(inputs.walked)]),
        *extra_inputs.arguments(tiling.strides[len(inputs.walked) : -len(outputs)]), [None] * len(saved),
        parameters, FORMULA=formula, ONE_STEP=tiling.steps == 1, STATISTICS=len(saved),
        DEFERRED=tiling.is_deferred and not reduction.fold, **reduction.arguments, **tiling.arguments,
    )  # fmt: skip


def _statistic(reduction: Reduction, shape: Sequence[int], saved: Array | None) -> Array:
    """The formula must not see a statistic that was rounded to be saved."""
    dtype = reduction.dtypes[-1]
    return saved.view(*shape) if saved and saved.dtype == dtype else empty(shape, dtype)
