"""One kernel for every scan along a dimension of arrays of any strides.

A program scans a tile at a time and carries the total along. Where a row is split into parts, their
totals are found and scanned first, and each part starts from those before it: "reduce, then scan".
"""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl

from ..language.blocks import apply_formula, offset_of, read_operand, scan_with, store, unravel
from ..meta.array import Array
from ..plan.launch import launch
from .operands import Operands
from .reduction import (
    Reduction,
    combined,
    identity_totals,
    masked_totals,
    shape_of,
    total_along,
    totals_of_parts,
)
from .reduction_tiling import LoopBounds, ReductionTiling, locate, locate_result, steps_of


@triton.jit
def _scan(
    outputs, output_strides, operands, strides, types, starts, start_strides, identity, field_types,
    tile_counts, bounds, COMBINE: tl.constexpr, TILE: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    FIELDS: tl.constexpr = len(field_types)
    bounds, tile = LoopBounds(*bounds), unravel(tl.program_id(0).to(INDEX), tile_counts)
    if len(starts) == 0:  # Else `starts` has the running total at the end of each part.
        carry = identity_totals((TILE.KEPT,), identity, field_types)
    else:
        offsets, exists = locate_result((tile[0] - 1,) + tile[1:], start_strides, bounds, TILE)
        exists &= tile[0] > 0
        carry = ()
        for k in tl.static_range(FIELDS):
            carry += (tl.load(starts[k] + offsets, exists),)
        carry = masked_totals(carry, exists, identity, field_types)

    first, last = steps_of(tile, bounds)
    for step in range(first, last):
        coordinates, active, _ = locate(tile, step, bounds, TILE)
        values = apply_formula(None, read_operand, operands, strides, types, coordinates, active)
        values = masked_totals(values, active, identity, field_types)
        total = total_along(values, TILE.AXIS, COMBINE, FIELDS == 1)
        before: tl.tuple = ()
        for k in tl.static_range(FIELDS):
            before += (tl.broadcast_to(tl.expand_dims(carry[k], TILE.AXIS), active.shape),)
        running = combined(before, scan_with(values, TILE.AXIS, COMBINE), COMBINE, FIELDS == 1)
        for k in tl.static_range(FIELDS):
            store(outputs[k] + offset_of(coordinates, output_strides[k]), running[k], active)
        carry = combined(carry, total, COMBINE, FIELDS == 1)


def scan(reduction: Reduction, outputs: Sequence[Array], operands: Sequence[Any], dim: int) -> None:
    """Stores the running totals along `dim`. There is an operand and an output for each field.

    An output may be its operand: each tile is read before it is written, and by no other program.
    """
    shape = shape_of(operands)
    if 0 in shape:
        return
    inputs = Operands(operands, shape)
    tiling = ReductionTiling("scan", [*inputs.walked.values(), *outputs], [], [dim])
    starts: list[Array] = []
    if tiling.parts > 1:
        starts = totals_of_parts(reduction, tiling, inputs)
        scan(reduction, starts, starts, 0)
    launch(
        _scan, tiling.grid, outputs, tiling.strides[-len(outputs) :],
        *inputs.arguments(tiling.strides[: -len(outputs)]), starts, starts[0].strides if starts else None,
        reduction.arguments["identity"], reduction.dtypes, COMBINE=reduction.combine, **tiling.arguments,
    )  # fmt: skip
