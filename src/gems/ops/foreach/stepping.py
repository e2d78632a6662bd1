"""What the fused optimisers share: one pass over each parameter, its gradient and its state.

Step counts, the learning rate and GradScaler's numbers may be tensors, which the host never reads. A small
kernel turns them, in fp64, into a row of coefficients for each parameter. A second one applies the update.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...language import libdevice
from ...language.blocks import store, widen
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.dtypes import FLOATS, name_of, opmath
from ...plan.builder import active, empty, on_cpu
from ...plan.launch import launch
from ...plan.number import Number, item, number
from ...templates.elementwise import for_each
from ...templates.operands import Pointer
from .batches import batched, compiled_in, locate, pick

# The places in a row of the table. Twelve numbers are a multiple of 16 bytes, so all rows have the same
# alignment, and share a kernel.
_FOUND_INF, _GRAD_SCALE, _FIRST_COEFFICIENT, _ROW = map(tl.constexpr, (0, 1, 2, 12))
# Each row's step count is an argument of the kernel, so this bounds its size.
_ROWS_PER_LAUNCH = 32


@dataclass(frozen=True)
class Optimiser:
    """`coefficients(step, numbers)` gives a tuple of scalars.

    `update(parameter, grad, states, coefficients, VARIANT)` gives the new parameter and a tuple of states.
    """

    coefficients: JITFunction
    update: JITFunction
    variant: str = ""


class _Parameter(NamedTuple):
    arrays: list[Array]  # The parameter, its gradient, and its states.
    row: Array


@triton.jit
def _read(number):
    value = tl.load(number) if number.dtype.is_ptr() else number
    return value.to(tl.float64)


@triton.jit
def _fill_rows(table_ptr, steps, found_inf, grad_scale, numbers, COEFFICIENTS: tl.constexpr):
    index = tl.program_id(0)
    step = 0
    values: tl.tuple = ()
    if len(steps) > 0:
        step = tl.load(pick(steps, index)).to(tl.float32).to(tl.float64)
    for k in tl.static_range(len(numbers)):
        values += (_read(numbers[k]),)
    row = (_read(found_inf), _read(grad_scale)) + COEFFICIENTS(step, values)
    for k in tl.static_range(len(row)):
        store(table_ptr + index * _ROW + k, row[k], None)


@triton.jit
def _step(
    at, arrays, row_ptr, UPDATE: tl.constexpr, VARIANT: tl.constexpr,
    MAXIMIZE: tl.constexpr, UNSCALES: tl.constexpr, MAY_SKIP: tl.constexpr, active,
):  # fmt: skip
    if MAY_SKIP:
        active &= tl.load(row_ptr + _FOUND_INF) != 1
    loaded: tl.tuple = ()
    coefficients: tl.tuple = ()
    for k in tl.static_range(len(arrays)):
        loaded += (widen(tl.load(arrays[k] + at, active)),)
    for k in tl.static_range(_FIRST_COEFFICIENT, _ROW):  # Those that go unused are compiled away.
        coefficients += (tl.load(row_ptr + k),)

    grad = loaded[1]
    if UNSCALES:
        grad = libdevice.div_rn(grad, tl.load(row_ptr + _GRAD_SCALE))
        store(arrays[1] + at, grad, active)
    if MAXIMIZE:
        grad *= -1
    parameter, states = UPDATE(loaded[0], grad, loaded[2:], coefficients, VARIANT)
    store(arrays[0] + at, parameter, active)
    for k in tl.static_range(len(states)):
        store(arrays[2 + k] + at, states[k], active)


@triton.jit
def _step_batch(
    lists, rows, starts, sizes, UPDATE: tl.constexpr, VARIANT: tl.constexpr,
    MAXIMIZE: tl.constexpr, UNSCALES: tl.constexpr, MAY_SKIP: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    index, start = locate(starts, BLOCK)
    at = start + tl.arange(0, BLOCK)
    arrays: tl.tuple = ()
    for k in tl.static_range(len(lists)):
        arrays += (pick(lists[k], index),)
    active = at < pick(sizes, index)
    _step(at, arrays, pick(rows, index), UPDATE, VARIANT, MAXIMIZE, UNSCALES, MAY_SKIP, active)


def step_all(
    optimiser: Optimiser, lists: Sequence[list[Array]], steps: list[Array] | None,
    numbers: Sequence[Number | Array | float], *, maximize: bool, grad_scale: Array | None,
    found_inf: Array | None,
) -> None:  # fmt: skip
    """`lists` are the parameters, the gradients and each kind of state. Like torch, it bumps no version."""
    count = len(lists[0])
    require(count and all(len(each) == count for each in lists) and (steps is None or len(steps) == count))
    dtype = lists[0][0].dtype
    require(dtype in FLOATS, f"dtype {name_of(dtype)}")
    require(all(array.dtype == dtype for each in lists for array in each), "mixed dtypes")
    require(all(each.dtype == torch.float32 and each.numel == 1 for each in (grad_scale, found_inf) if each))

    table = _coefficients(optimiser, steps or [], [found_inf or 0.0, grad_scale or 1.0, *numbers], dtype)
    parameters = [
        _Parameter(list(arrays), table.select(0, k if steps else 0))
        for k, arrays in enumerate(zip(*lists, strict=True))
    ]
    options = optimiser.update, optimiser.variant, maximize, grad_scale is not None, found_inf is not None
    batches, alone = batched((each, each.arrays[0].numel, _kind(each.arrays)) for each in parameters)
    for arrays, row in alone:
        size = arrays[0].numel
        for_each(_step, (size,), iota((size,), (1,)), arrays, Pointer(row), *options)
    for batch in batches:
        by_list = list(zip(*batch.each(lambda each: each.arrays), strict=True))
        rows = batch.each(lambda each: each.row)
        launch(_step_batch, batch.programs, by_list, rows, *batch.extents, *options, **batch.config)


def _kind(arrays: list[Array]) -> str:
    """torch walks the memory of all alike, whatever their strides."""
    first = arrays[0]
    require(all(each.shape == first.shape for each in arrays))
    require(all(each.permute(first.memory_order).is_contiguous for each in arrays), "input not dense")
    return repr(list(map(compiled_in, arrays)))


def _coefficients(optimiser: Optimiser, steps: list[Array], numbers: list[Any], dtype: torch.dtype) -> Array:
    """A row for each step count, or a single row."""
    require(torch.float64 not in active.get().backend.missing_dtypes, "dtype float64")
    require(all(step.dtype == steps[0].dtype for step in steps), "mixed dtypes")
    counts = list(map(_in_memory, steps))
    found_inf, grad_scale, *others = map(_scalar, numbers)
    table = empty((max(len(counts), 1), _ROW.value), opmath(dtype))
    for first in range(0, table.shape[0], _ROWS_PER_LAUNCH):
        own = counts[first : first + _ROWS_PER_LAUNCH]
        padded = own + own[-1:] * (_ROWS_PER_LAUNCH - len(own))  # So that any number share a kernel.
        rows = table.select(0, first)
        launch(
            _fill_rows, max(len(own), 1), rows, padded, found_inf, grad_scale, others, optimiser.coefficients
        )
    return table


def _scalar(value: Number | Array | float) -> Number | Array:
    return _in_memory(value) if isinstance(value, Array) else number(value).to(torch.float64)


def _in_memory(scalar: Array) -> Array:
    """On a GPU, torch's kernels read nothing but fp32."""
    require(scalar.numel == 1 and (on_cpu() or scalar.dtype == torch.float32))
    return scalar


def learning_rate(lr: Number | Array | float) -> Number | Array | float:
    """It alone may be a CPU tensor beside parameters on a GPU."""
    if isinstance(lr, Array) and lr.buffer and lr.buffer.is_on_host:
        require(lr.numel == 1)
        return item(lr)
    return lr
