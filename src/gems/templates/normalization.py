"""One kernel for every op that reduces a row to statistics and then maps the row with them.

A row that fits a tile is read once. A longer one is read twice by one program, the second time from
the cache. Where the rows are too few to fill the device, a reduction and a map do the work.
"""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..language.blocks import apply_formula, offset_of, read_tile, store, unravel
from ..meta.array import Array, Strides
from ..plan.builder import empty
from ..plan.launch import launch
from .copying import copy
from .elementwise import elementwise
from .operands import Operands
from .reduction import Reduction, reduce, reduced_shape, shape_of, total_of_part, total_of_step
from .reduction_tiling import ReductionTiling, locate, locate_result


@tl.core.builtin
def _joined(*tuples, _semantic=None):
    """Triton's own `+` fails on a tuple that holds None."""
    return tl.tuple([tl.constexpr(None) if item is None else item for each in tuples for item in each])


@triton.jit
def _map_step(
    tile, step, extent, outputs, output_strides, operands, strides, types,
    FORMULA: tl.constexpr, AXIS: tl.constexpr, KEPT: tl.constexpr, REDUCED: tl.constexpr,
):  # fmt: skip
    coordinates, active, _ = locate(tile, step, extent, AXIS, KEPT, REDUCED)
    results = apply_formula(
        FORMULA, read_tile, operands, strides, types, (coordinates, extent[0], extent[1], extent[5]), active
    )
    for k in tl.static_range(len(outputs)):
        store(outputs[k] + offset_of(coordinates, output_strides[k]), results[k], active)


@triton.jit
def _normalize(
    outputs, output_strides, saved, saved_strides, operands, strides, types, extras, extra_strides,
    extra_types, blanks, parameters, identity, fields, tile_counts, extent,
    FORMULA: tl.constexpr, PREPARE: tl.constexpr, FOLD: tl.constexpr, COMBINE: tl.constexpr,
    APART: tl.constexpr, FINISH: tl.constexpr, ONE_STEP: tl.constexpr, AXIS: tl.constexpr, KEPT: tl.constexpr,
    REDUCED: tl.constexpr, STATISTICS: tl.constexpr, DEFERRED: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """With `ONE_STEP` no loop or store parts the two passes, so Triton merges the work that they share."""
    tile, first = unravel(tl.program_id(0).to(INDEX), tile_counts), tl.zeros((), INDEX)
    if ONE_STEP:
        totals = total_of_step(
            tile, first, extent, operands, strides, types, identity, fields,
            PREPARE, FOLD, COMBINE, APART, AXIS, KEPT, REDUCED, False,
        )  # fmt: skip
    else:
        totals = total_of_part(
            tile, extent, operands, strides, types, identity, fields,
            PREPARE, FOLD, COMBINE, APART, AXIS, KEPT, REDUCED, DEFERRED,
        )  # fmt: skip
    if FINISH is not None:
        totals = (FINISH(*totals, *parameters),) if STATISTICS == 1 else FINISH(*totals, *parameters)

    statistics: tl.tuple = ()
    for k in tl.static_range(STATISTICS):
        statistics += (tl.expand_dims(totals[k], AXIS),)
    if ONE_STEP:
        _map_step(
            tile, first, extent, outputs, output_strides, _joined(statistics, operands, extras),
            _joined(blanks, strides, extra_strides), _joined(blanks, types, extra_types),
            FORMULA, AXIS, KEPT, REDUCED,
        )  # fmt: skip
    else:
        for step in range(extent[3]):
            _map_step(
                tile, step, extent, outputs, output_strides, _joined(statistics, operands, extras),
                _joined(blanks, strides, extra_strides), _joined(blanks, types, extra_types),
                FORMULA, AXIS, KEPT, REDUCED,
            )  # fmt: skip

    for k in tl.static_range(STATISTICS):
        if saved_strides[k] is not None:
            offsets, exists = locate_result(tile, saved_strides[k], extent, KEPT)
            store(saved[k] + offsets, totals[k], exists)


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
    inputs, more = Operands(operands, shape), Operands(extras, shape)
    arrays = [*inputs.walked.values(), *more.walked.values(), *outputs]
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
        *more.arguments(tiling.strides[len(inputs.walked) : -len(outputs)]), [None] * len(saved), parameters,
        FORMULA=formula, ONE_STEP=tiling.steps == 1, STATISTICS=len(saved),
        DEFERRED=tiling.is_deferred and not reduction.fold, **reduction.arguments, **tiling.arguments,
    )  # fmt: skip


def _statistic(reduction: Reduction, shape: Sequence[int], saved: Array | None) -> Array:
    """The formula must not see a statistic that was rounded to be saved."""
    dtype = reduction.dtypes[-1]
    return saved.view(*shape) if saved and saved.dtype == dtype else empty(shape, dtype)
