"""One kernel for every reduction over any dimensions of arrays of any strides.

A program reduces a tile of results, with the contiguous dimension last in the tile. Where that gives
too few programs, the reduced range is cut into parts, and a second launch reduces their totals.
The cut depends on shapes alone, so results are the same on every run and thread count.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from .array import Array, Strides
from .blocks import apply_formula, convert, offset_of, read_operand, reduce_with, store, unravel
from .launch import launch, tiles
from .operands import Operands
from .plan import empty
from .shapes import Shape, cdiv, coalesce, wrap_dims


@dataclass(frozen=True)
class Reduction:
    """`finish(*combine(prepare(*operands), ...), *parameters)`, on totals of one or more fields."""

    combine: JITFunction  # Takes the fields of two totals, in any order, and returns those of one.
    identity: Sequence[int | float]
    dtypes: Sequence[torch.dtype]
    prepare: JITFunction | None = None  # By default the operands are the fields.
    finish: JITFunction | None = None  # By default the fields are the results.


@triton.jit
def _reduce(
    outputs, output_strides, operands, strides, types, parameters, identity, fields,
    tile_counts, kept_size, outer_sizes, reduced_size, steps, steps_in_part,
    PREPARE: tl.constexpr, COMBINE: tl.constexpr, FINISH: tl.constexpr,
    AXIS: tl.constexpr, KEPT: tl.constexpr, REDUCED: tl.constexpr, INDEX: tl.constexpr,
    DEFERRED: tl.constexpr = False,
):  # fmt: skip
    FIELDS: tl.constexpr = len(fields)
    LAST: tl.constexpr = len(tile_counts) - 1
    tile = unravel(tl.program_id(0).to(INDEX), tile_counts)  # The part comes first.
    kept = tile[LAST] * KEPT + tl.arange(0, KEPT)
    kept_2d = tl.expand_dims(kept, AXIS)

    totals = ()
    for k in tl.static_range(FIELDS):
        if DEFERRED:
            totals += (tl.full((KEPT, REDUCED) if AXIS == 1 else (REDUCED, KEPT), identity[k], fields[k]),)
        else:
            totals += (tl.full((KEPT,), identity[k], fields[k]),)

    first = tile[0] * steps_in_part
    for step in range(first, tl.minimum(first + steps_in_part, steps)):
        place = unravel(step, outer_sizes)
        reduced = tl.expand_dims(place[len(place) - 1] * REDUCED + tl.arange(0, REDUCED), 1 - AXIS)
        active = (kept_2d < kept_size) & (reduced < reduced_size)
        coordinates = tile[1:LAST] + place[: len(place) - 1] + (kept_2d, reduced)
        values = apply_formula(PREPARE, read_operand, operands, strides, types, coordinates, active)
        new = ()
        for k in tl.static_range(FIELDS):
            new += (tl.where(active, convert(values[k], fields[k]), tl.full((), identity[k], fields[k])),)
        if not DEFERRED:
            new = reduce_with(new, AXIS, COMBINE)
        totals = (COMBINE(totals[0], new[0]),) if FIELDS == 1 else COMBINE(*totals, *new)

    if DEFERRED:
        totals = reduce_with(totals, AXIS, COMBINE)
    if FINISH is not None:
        totals = (FINISH(*totals, *parameters),) if len(outputs) == 1 else FINISH(*totals, *parameters)
    for k in tl.static_range(len(outputs)):
        store(outputs[k] + offset_of(tile[:LAST] + (kept,), output_strides[k]), totals[k], kept < kept_size)


def reduced_dims(dims: int | Sequence[int] | None, rank: int) -> Shape:
    """None and an empty list mean all of them."""
    return tuple(range(rank)) if dims is None or dims == [] else wrap_dims(dims, rank)


def reduced_shape(shape: Sequence[int], dims: Sequence[int], keepdim: bool) -> Shape:
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape) if keepdim or dim not in dims)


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
    shape = getattr(operands[0], "operand", operands[0]).shape
    kept_dims = [dim for dim in range(len(shape)) if dim not in dims]
    kept_shape = [shape[dim] for dim in kept_dims]
    outputs = [each.view(*kept_shape) for each in ([out] if isinstance(out, Array) else out)]
    if 0 in kept_shape:
        return
    inputs = Operands(operands, shape)
    arrays = list(inputs.walked.values())
    order = arrays[0].memory_order
    kept_order = [dim for dim in order if dim not in dims]
    by_memory = [kept_dims.index(dim) for dim in kept_order]
    kept, kept_strides = _merged(
        [*(array.permute(kept_order) for array in arrays), *(each.permute(by_memory) for each in outputs)]
    )
    reduced, reduced_strides = _merged(
        [array.permute([dim for dim in order if dim in dims]) for array in arrays]
    )
    is_inner = kept == (1,) or (reduced != (1,) and abs(reduced_strides[0][-1]) < abs(kept_strides[0][-1]))

    config = tiles(
        "reduce", layout="inner" if is_inner else "outer", kept=kept[-1], reduced=reduced[-1],
        itemsize=arrays[0].dtype.itemsize,
    )  # fmt: skip
    tile_counts = [*kept[:-1], cdiv(kept[-1], config["KEPT"])]
    outer_sizes = [*reduced[:-1], cdiv(reduced[-1], config["REDUCED"])]
    steps = math.prod(outer_sizes)
    parts = max(1, min(config.pop("programs") // math.prod(tile_counts), steps // config.pop("min_steps")))
    strides = [
        (*own[:-1], *others[:-1], own[-1], others[-1])
        for own, others in zip(kept_strides, reduced_strides, strict=False)
    ]

    def run(targets: list[Array], target_strides: list[Shape], finish: JITFunction | None) -> None:
        launch(
            _reduce, parts * math.prod(tile_counts), targets, list(map(Strides, target_strides)),
            *inputs.arguments(strides), parameters if finish else (), list(map(tl.constexpr, reduction.identity)),
            reduction.dtypes, [parts, *tile_counts], kept[-1], outer_sizes, reduced[-1], steps, cdiv(steps, parts),
            reduction.prepare, reduction.combine, finish,
            AXIS=int(is_inner), **config,
        )  # fmt: skip

    output_strides = kept_strides[len(arrays) :]
    if parts == 1:
        run(outputs, [(0, *own) for own in output_strides], reduction.finish)
        return
    partial = [empty((parts, *kept), dtype) for dtype in reduction.dtypes]
    run(partial, [each.strides for each in partial], None)
    merged_outputs = [each.as_strided(kept, own) for each, own in zip(outputs, output_strides, strict=True)]
    second = Reduction(reduction.combine, reduction.identity, reduction.dtypes, None, reduction.finish)
    reduce(second, merged_outputs, partial, [0], parameters)


def _merged(arrays: list[Array]) -> tuple[Shape, list[Shape]]:
    sizes, strides = coalesce(arrays[0].shape, [array.strides for array in arrays])
    return sizes or (1,), [own or (1,) for own in strides]
