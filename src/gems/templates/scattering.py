"""Every write through an index.

An index may name an element twice. The writes then happen either all at once, racing or with atomics, or
in the order of the index, which gives the same result on every run. For that each element has one owner:
a program loops over the whole index, and writes its columns wherever `index % partitions` is its partition.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import triton
import triton.language as tl

from ..language.blocks import convert, offset_of, store, unravel, widen
from ..meta.array import Array, Strides, iota
from ..meta.shapes import Shape, cdiv, coalesce, next_power_of_2
from ..plan.builder import guard_setting
from ..plan.launch import launch, tiles, workers
from ..plan.number import Number, Scalar
from .copying import bits, full
from .elementwise import for_each
from .indexed_view import IndexedView, without_broadcast, wrap_index
from .operands import Pointer
from .tile_config import RowTiles

Update = Literal["set", "sum", "prod", "amax", "amin"]

_ATOMIC_INTEGERS = {torch.int32, torch.int64}
_ATOMIC_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}


@dataclass(frozen=True, kw_only=True)
class _ScatterTiles(RowTiles):
    programs_per_worker: int
    SEARCHED: int  # How many indices a program examines at a time for those that it owns.


@triton.jit
def _scatter_at_once(
    value, index, offset, out_ptr, extent, step, WRAPS: tl.constexpr, UPDATE: tl.constexpr, active
):
    index, is_valid = wrap_index(index, extent, WRAPS)
    ptr, active = out_ptr + (offset + index.to(offset.dtype) * step), active & is_valid
    value = convert(value, out_ptr.dtype.element_ty)
    if UPDATE == "set":
        tl.store(ptr, value, active)
    elif UPDATE == "sum":
        tl.atomic_add(ptr, value, active, sem="relaxed")
    elif UPDATE == "amax":
        tl.atomic_max(ptr, value, active, sem="relaxed")
    else:
        tl.atomic_min(ptr, value, active, sem="relaxed")


@triton.jit
def _update(ptr, value_ptr, active, UPDATE: tl.constexpr):
    new = widen(tl.load(value_ptr, active))
    if UPDATE != "set":
        old = widen(tl.load(ptr, active))
        if UPDATE == "sum":
            new = old + new
        elif UPDATE == "prod":
            new = old * new
        else:
            is_better = (new > old) if UPDATE == "amax" else (new < old)
            new = tl.where(is_better | (new != new), new, old)
    store(ptr, new, active)
    tl.debug_barrier()  # On a GPU another thread may be the next to read it.


@triton.jit
def _scatter_in_order(
    out_ptr, values_ptr, index_ptr, out_strides, value_strides, index_strides, value_loop_strides,
    index_loop_strides, tile_counts, columns, loop_sizes, steps, partitions, extent, index_stride, skipped,
    WRAPS: tl.constexpr, UPDATE: tl.constexpr, WHOLE_ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    SEARCHED: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """`partitions` is a power of 2."""
    LAST: tl.constexpr = len(tile_counts) - 1
    program = tl.program_id(0).to(INDEX)
    partition, tile = program % partitions, unravel(program // partitions, tile_counts)
    column = tile[LAST] if COLUMNS == 1 else tile[LAST] * COLUMNS + tl.arange(0, COLUMNS)
    active = column < columns
    out_ptr += offset_of(tile[:LAST] + (column,), out_strides)
    values_ptr += offset_of(tile[:LAST] + (column,), value_strides)
    index_ptr += offset_of(tile if WHOLE_ROWS else tile[:LAST] + (column,), index_strides)

    if SEARCHED == 1:
        for step in range(steps):
            at = unravel(step, loop_sizes)
            row_ptr = values_ptr + offset_of(at, value_loop_strides)
            if WHOLE_ROWS:
                index = tl.load(index_ptr + offset_of(at, index_loop_strides))
                index, is_owned = _owned_index(index, extent, skipped, partition, partitions, WRAPS)
                if is_owned:
                    _update(out_ptr + index.to(INDEX) * index_stride, row_ptr, active, UPDATE)
            else:
                index = tl.load(index_ptr + offset_of(at, index_loop_strides), active)
                index, is_owned = _owned_index(index, extent, skipped, partition, partitions, WRAPS)
                _update(out_ptr + index.to(INDEX) * index_stride, row_ptr, active & is_owned, UPDATE)
    else:
        for first in range(0, steps, SEARCHED):
            batch = first + tl.arange(0, SEARCHED)
            indices = tl.load(
                index_ptr + offset_of(unravel(batch, loop_sizes), index_loop_strides), batch < steps
            )
            indices, are_owned = _owned_index(indices, extent, skipped, partition, partitions, WRAPS)
            pending = tl.where(are_owned, batch, steps)
            step = tl.min(pending)
            while step < steps:
                at = unravel(step, loop_sizes)
                index, _ = wrap_index(tl.load(index_ptr + offset_of(at, index_loop_strides)), extent, WRAPS)
                row_ptr = values_ptr + offset_of(at, value_loop_strides)
                _update(out_ptr + index.to(INDEX) * index_stride, row_ptr, active, UPDATE)
                step = tl.min(tl.where(pending > step, pending, steps))


@triton.jit
def _owned_index(index, extent, skipped, partition, partitions, WRAPS: tl.constexpr):
    index, is_valid = wrap_index(index, extent, WRAPS)
    return index, is_valid & (index != skipped) & ((index & (partitions - 1)) == partition)


def scatter(
    view: IndexedView,
    values: Array | Number | Scalar,
    update: Update = "set",
    *,
    is_unique: bool = False,
    in_order: bool = False,
    skipped: int = -1,
) -> None:
    """Updates `view` with `values`, which are broadcast. An index out of range, or `skipped`, does nothing.

    `is_unique` promises that no element is named twice. `in_order` rules out results that vary between runs.
    """
    out = view.array
    if 0 in view.shape or not view.extent:
        return
    values = (values if isinstance(values, Array) else full((), values, out.dtype)).expand(view.shape)
    if out.dtype == torch.bool and update != "set":
        update = "amax" if update in ("sum", "amax") else "amin"
    if update == "set" or out.dtype == torch.bool:
        assert out.dtype == values.dtype
        out, values = bits(out), bits(values)

    is_race_free = update == "set" and (is_unique or without_broadcast(values).numel == 1)
    is_exact = is_race_free or (update in ("sum", "amax", "amin") and out.dtype in _ATOMIC_INTEGERS)
    may_vary = update == "set" or (update == "sum" and out.dtype in _ATOMIC_FLOATS)
    strategy = tiles("scatter_strategy")
    if (
        strategy["at_once"]
        and skipped < 0
        and (
            is_exact
            or (may_vary and not in_order and not guard_setting(torch.are_deterministic_algorithms_enabled))
        )
    ):
        offset = iota(view.shape, view.strides)
        for_each(
            _scatter_at_once, view.shape, values, view.index, offset, Pointer(out), view.extent,
            view.index_stride, view.wraps, update,
        )  # fmt: skip
    else:
        _launch_in_order(view, out, values, update, skipped)


def _launch_in_order(view: IndexedView, out: Array, values: Array, update: Update, skipped: int) -> None:
    def coalesced(dims: list[int], *strides: Shape) -> tuple[Shape, list[Shape]]:
        sizes, steps = coalesce([view.shape[d] for d in dims], [[own[d] for d in dims] for own in strides])
        return sizes or (1,), [Strides(own or (0,)) for own in steps]

    # Along the parallel dimensions no two elements can collide. A program loops over the others.
    dims = range(len(view.shape))
    parallel = sorted((dim for dim in dims if view.strides[dim]), key=lambda dim: -view.strides[dim])
    looped = [dim for dim in dims if dim not in parallel]
    sizes, strides = coalesced(parallel, view.strides, values.strides, view.index.strides)
    loop_sizes, loop_strides = coalesced(looped, values.strides, view.index.strides)
    (out_strides, _, index_strides), steps = strides, math.prod(loop_sizes)

    is_indexed_innermost = sizes[-1] == 1 or out_strides[-1] > view.index_stride
    layout = "single" if is_indexed_innermost else "elements" if index_strides[-1] else "rows"
    config = _ScatterTiles.look_up("scatter", layout=layout, columns=sizes[-1], steps=steps)
    columns = config.columns(sizes[-1])
    counts = [*sizes[:-1], cdiv(sizes[-1], columns)]
    programs = config.programs_per_worker * workers()
    partitions = next_power_of_2(min(programs // math.prod(counts), view.extent))
    launch(
        _scatter_in_order, partitions * math.prod(counts), out, values, view.index, *strides, *loop_strides,
        counts, sizes[-1], loop_sizes, steps, partitions, view.extent, view.index_stride, skipped,
        view.wraps, update, columns == 1 or layout == "rows", columns, config.SEARCHED,
        **config.launch_options,
    )  # fmt: skip
