"""Every write through an index.

An index may name a place twice. The writes then happen either all at once, racing or with atomics, or
in the order of the index, which gives the same result on every run. For that each place has one
owner: a program takes some columns of the places whose index leaves its remainder, and walks the whole index.
"""

import math
from typing import Literal

import torch
import triton
import triton.language as tl

from ..language.blocks import convert, offset_of, store, unravel, widen
from ..meta.array import Array, Strides, iota
from ..meta.shapes import Shape, cdiv, coalesce, fit, next_power_of_2
from ..plan.builder import guard_setting
from ..plan.launch import launch, tiles, workers
from ..plan.number import Number, Scalar
from .copying import bits, full
from .elementwise import for_each
from .indexed_view import IndexedView, resolve, unexpanded
from .operands import Pointer

Update = Literal["set", "sum", "prod", "amax", "amin"]

_ATOMIC_INTEGERS = {torch.int32, torch.int64}
_ATOMIC_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}


@triton.jit
def _scatter_at_once(
    value, index, offset, out_ptr, extent, step, WRAPS: tl.constexpr, UPDATE: tl.constexpr, active
):
    index, is_valid = resolve(index, extent, WRAPS)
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
    out_ptr, values_ptr, index_ptr, out_strides, value_strides, index_strides, value_walk_strides,
    index_walk_strides, tile_counts, columns, walk_sizes, steps, parts, extent, index_stride, skipped,
    WRAPS: tl.constexpr, UPDATE: tl.constexpr, WHOLE_ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    SEARCHED: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """`parts` is a power of 2. With `SEARCHED` above 1, a program searches that many indices at a time."""
    LAST: tl.constexpr = len(tile_counts) - 1
    program = tl.program_id(0).to(INDEX)
    part, tile = program % parts, unravel(program // parts, tile_counts)
    column = tile[LAST] if COLUMNS == 1 else tile[LAST] * COLUMNS + tl.arange(0, COLUMNS)
    active = column < columns
    out_ptr += offset_of(tile[:LAST] + (column,), out_strides)
    values_ptr += offset_of(tile[:LAST] + (column,), value_strides)
    index_ptr += offset_of(tile if WHOLE_ROWS else tile[:LAST] + (column,), index_strides)

    if SEARCHED == 1:
        for step in range(steps):
            place = unravel(step, walk_sizes)
            row_ptr = values_ptr + offset_of(place, value_walk_strides)
            if WHOLE_ROWS:
                index = tl.load(index_ptr + offset_of(place, index_walk_strides))
                index, is_mine = _claim(index, extent, skipped, part, parts, WRAPS)
                if is_mine:
                    _update(out_ptr + index.to(INDEX) * index_stride, row_ptr, active, UPDATE)
            else:
                index = tl.load(index_ptr + offset_of(place, index_walk_strides), active)
                index, is_mine = _claim(index, extent, skipped, part, parts, WRAPS)
                _update(out_ptr + index.to(INDEX) * index_stride, row_ptr, active & is_mine, UPDATE)
    else:
        for first in range(0, steps, SEARCHED):
            batch = first + tl.arange(0, SEARCHED)
            indices = tl.load(
                index_ptr + offset_of(unravel(batch, walk_sizes), index_walk_strides), batch < steps
            )
            pending = tl.where(_claim(indices, extent, skipped, part, parts, WRAPS)[1], batch, steps)
            step = tl.min(pending)
            while step < steps:
                place = unravel(step, walk_sizes)
                index = resolve(tl.load(index_ptr + offset_of(place, index_walk_strides)), extent, WRAPS)[0]
                row_ptr = values_ptr + offset_of(place, value_walk_strides)
                _update(out_ptr + index.to(INDEX) * index_stride, row_ptr, active, UPDATE)
                step = tl.min(tl.where(pending > step, pending, steps))


@triton.jit
def _claim(index, extent, skipped, part, parts, WRAPS: tl.constexpr):
    index, is_valid = resolve(index, extent, WRAPS)
    return index, is_valid & (index != skipped) & ((index & (parts - 1)) == part)


def scatter(
    places: IndexedView,
    values: Array | Number | Scalar,
    update: Update = "set",
    *,
    is_unique: bool = False,
    in_order: bool = False,
    skipped: int = -1,
) -> None:
    """Updates `places` with `values`, which are broadcast. An index out of range, or `skipped`, does nothing.

    `is_unique` promises that no place is named twice. `in_order` rules out results that vary between runs.
    """
    out = places.array
    if 0 in places.shape or not places.extent:
        return
    values = (values if isinstance(values, Array) else full((), values, out.dtype)).expand(places.shape)
    if out.dtype == torch.bool and update != "set":
        update = "amax" if update in ("sum", "amax") else "amin"
    if update == "set" or out.dtype == torch.bool:
        assert out.dtype == values.dtype
        out, values = bits(out), bits(values)

    is_harmless = update == "set" and (is_unique or unexpanded(values).numel == 1)
    is_exact = is_harmless or (update in ("sum", "amax", "amin") and out.dtype in _ATOMIC_INTEGERS)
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
        offset = iota(places.shape, places.strides)
        for_each(
            _scatter_at_once, places.shape, values, places.index, offset, Pointer(out), places.extent,
            places.step, places.wraps, update,
        )  # fmt: skip
    else:
        _launch_in_order(places, out, values, update, skipped)


def _launch_in_order(places: IndexedView, out: Array, values: Array, update: Update, skipped: int) -> None:
    def merged(dims: list[int], *strides: Shape) -> tuple[Shape, list[Shape]]:
        sizes, steps = coalesce([places.shape[d] for d in dims], [[own[d] for d in dims] for own in strides])
        return sizes or (1,), [Strides(own or (0,)) for own in steps]

    dims = range(len(places.shape))
    owned = sorted((dim for dim in dims if places.strides[dim]), key=lambda dim: -places.strides[dim])
    sizes, strides = merged(owned, places.strides, values.strides, places.index.strides)
    walk_sizes, walk_strides = merged(
        [d for d in dims if d not in owned], values.strides, places.index.strides
    )
    steps = math.prod(walk_sizes)

    is_across = sizes[-1] == 1 or strides[0][-1] > places.step
    layout = "single" if is_across else "elements" if strides[-1][-1] else "rows"
    config = tiles("scatter", layout=layout, columns=sizes[-1], steps=steps)
    columns = fit(sizes[-1], config.pop("MIN_COLUMNS"), config.pop("MAX_COLUMNS"))
    counts = [*sizes[:-1], cdiv(sizes[-1], columns)]
    programs = config.pop("programs_per_worker") * workers()
    parts = next_power_of_2(min(programs // math.prod(counts), places.extent))
    launch(
        _scatter_in_order, parts * math.prod(counts), out, values, places.index, *strides, *walk_strides,
        counts, sizes[-1], walk_sizes, steps, parts, places.extent, places.step, skipped,
        places.wraps, update, columns == 1 or layout == "rows", columns, **config,
    )  # fmt: skip
