"""Multiplies each group of rows by its own expert's matrix. The groups' sizes stay on the device.

The grid has room for any sizes, since each group leaves at most one tile of rows partly filled.
A program finds its group from the sizes, or finds that it is not needed.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..language.blocks import store, unravel
from ..meta.array import Array, iota
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..meta.shapes import cdiv, next_power_of_2
from ..ops.blas.matmul import dot_precision
from ..plan.builder import empty
from ..plan.launch import launch, tiles
from ..templates.copying import contiguous
from ..templates.elementwise import for_each
from ..templates.operands import Pointer
from .declare import (
    autocast,
    custom_op,
    require_floats,
    require_indices,
    require_shape,
    with_shortcut,
)
from .derivatives import with_gradients, without_gradients

_DISORDER = "ends must not decrease, and must lie from 0 to the number of rows"


def grouped_matmul(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """`x[ends[e - 1] : ends[e]] @ weights[e]` for every expert e, as one matrix. Later rows give zeros."""
    x, weights = autocast(x, weights)
    return _call(x, weights, ends)


@triton.jit
def _bounds(ends_ptr, group, groups, rows, INDEX: tl.constexpr):
    """The rows after the last end count as one more group. A group whose bounds are out of order is empty."""
    start = tl.load(ends_ptr + group - 1, (group > 0) & (group <= groups), 0)
    end = tl.load(ends_ptr + group, group < groups, 0)
    end = tl.where(group == groups, rows, end)
    is_valid = (start >= 0) & (start <= end) & (end <= rows)
    return tl.where(is_valid, start, 0).to(INDEX), tl.where(is_valid, end, 0).to(INDEX)


@triton.jit
def _assert_ordered(group, ends_ptr, rows, active):
    """In a kernel of its own: beside an assertion, NVIDIA's assembler waits for each matrix instruction."""
    start, end = tl.load(ends_ptr + group - 1, active & (group > 0), 0), tl.load(ends_ptr + group, active, 0)
    tl.device_assert((start <= end) & (end <= rows), "ends out of order")


def _checked(ends: Array, rows: int) -> Array:
    ends = contiguous(ends)
    for_each(_assert_ordered, ends.shape, iota(ends.shape), Pointer(ends), rows)
    return ends


@triton.jit
def _store_product(
    out_ptr, a_ptr, a_strides, b_ptr, b_strides, first_row, first_column, m, n, depth,
    TOTAL: tl.constexpr, PRECISION: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    rows = (first_row + tl.arange(0, BLOCK_M))[:, None]
    columns = (first_column + tl.arange(0, BLOCK_N))[None, :]
    inner = tl.arange(0, BLOCK_K).to(INDEX)
    a_ptrs = a_ptr + (rows * a_strides[0] + inner[None, :] * a_strides[1])
    b_ptrs = b_ptr + (inner[:, None] * b_strides[0] + columns * b_strides[1])
    total = tl.zeros((BLOCK_M, BLOCK_N), TOTAL)
    for done in range(0, tl.maximum(depth, 1), BLOCK_K):  # As in `tiled_product`.
        a = tl.load(a_ptrs, (rows < m) & (inner < depth - done)[None, :], 0)
        b = tl.load(b_ptrs, (inner < depth - done)[:, None] & (columns < n), 0)
        total = tl.dot(a, b, total, input_precision=PRECISION, out_dtype=TOTAL)
        a_ptrs += BLOCK_K * a_strides[1]
        b_ptrs += BLOCK_K * b_strides[0]
    store(out_ptr + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def _by_rows(
    out_ptr, x_ptr, x_strides, weights_ptr, expert_stride, weight_strides, ends_ptr, groups, m, n, k,
    GROUPS: tl.constexpr, TOTAL: tl.constexpr, PRECISION: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    tile, column_tile = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(n, BLOCK_N)))
    starts, ends = _bounds(ends_ptr, tl.arange(0, GROUPS), groups, m, INDEX)
    counts = tl.cdiv(ends - starts, BLOCK_M)
    is_before = tl.cumsum(counts, 0) <= tile
    group = tl.sum(is_before.to(INDEX))
    if group <= groups:
        start, end = _bounds(ends_ptr, group, groups, m, INDEX)
        first_row = start + (tile - tl.sum(tl.where(is_before, counts, 0))) * BLOCK_M
        _store_product(
            out_ptr, x_ptr, x_strides, weights_ptr + group * expert_stride, weight_strides, first_row,
            column_tile * BLOCK_N, end, n, k * (group < groups).to(INDEX),
            TOTAL, PRECISION, BLOCK_M, BLOCK_N, BLOCK_K, INDEX,
        )  # fmt: skip


@triton.jit
def _by_depth(
    out_ptr, a_ptr, a_strides, b_ptr, b_strides, ends_ptr, groups, m, n, k,
    TOTAL: tl.constexpr, PRECISION: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    group, row_tile, column_tile = unravel(
        tl.program_id(0).to(INDEX), (1, tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N))
    )
    start, end = _bounds(ends_ptr, group, groups, k, INDEX)
    _store_product(
        out_ptr + group * m * n, a_ptr + start * a_strides[1], a_strides,
        b_ptr + start * b_strides[0], b_strides, row_tile * BLOCK_M, column_tile * BLOCK_N, m, n, end - start,
        TOTAL, PRECISION, BLOCK_M, BLOCK_N, BLOCK_K, INDEX,
    )  # fmt: skip


def _config(dtype: torch.dtype, rows_in_group: int) -> dict[str, Any]:
    config = tiles("grouped_matmul", m=rows_in_group, itemsize=dtype.itemsize)
    return config | {"TOTAL": opmath(dtype), "PRECISION": dot_precision(dtype)}


@custom_op(
    "grouped_matmul(Tensor x, Tensor weights, Tensor ends) -> Tensor",
    fake=lambda x, weights, ends: x.new_empty(x.shape[0], weights.shape[2]),
    invalid=_DISORDER,
)
def _grouped_matmul(x: Array, weights: Array, ends: Array) -> Array:
    require_floats(x=x)
    require_indices(ends=ends)
    fits = x.ndim == 2 and weights.ndim == 3 and x.shape[1] == weights.shape[1]
    require(
        fits, "x and weights must be (rows, k) and (experts, k, n), not {} and {}", x.shape, weights.shape
    )
    require(x.dtype == weights.dtype, "x and weights must have one dtype")
    require_shape(weights.shape[:1], ends=ends)
    return by_rows(x, weights, _checked(ends, x.shape[0]))


def by_rows(x: Array, weights: Array, ends: Array) -> Array:
    m, (groups, k, n) = x.shape[0], weights.shape
    out, config = empty([m, n], x.dtype), _config(x.dtype, m // max(groups, 1))
    launch(
        _by_rows, (cdiv(m, config["BLOCK_M"]) + groups) * cdiv(n, config["BLOCK_N"]), out, x, x.strides,
        weights, weights.strides[0], weights.strides[1:], contiguous(ends), groups, m, n, k,
        max(next_power_of_2(groups + 1), 16), **config,
    )  # fmt: skip
    return out


def by_depth(x: Array, grad: Array, ends: Array) -> Array:
    """`x.T @ grad` over each group's rows."""
    (groups,), (k, m), n = ends.shape, x.shape, grad.shape[1]
    out, config = empty([groups, m, n], x.dtype), _config(x.dtype, m)
    launch(
        _by_depth, groups * cdiv(m, config["BLOCK_M"]) * cdiv(n, config["BLOCK_N"]), out, x,
        x.transpose().strides, grad, grad.strides, contiguous(ends), groups, m, n, k, **config,
    )  # fmt: skip
    return out


_weight_gradient = custom_op(
    "grouped_matmul_backward(Tensor x, Tensor grad, Tensor ends) -> Tensor",
    fake=lambda x, grad, ends: x.new_empty(ends.shape[0], x.shape[1], grad.shape[1]),
    invalid=_DISORDER,
)(lambda x, grad, ends: by_depth(x, grad, _checked(ends, x.shape[0])))


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weights, ends), (of_x, of_weights, _) = ctx.saved_tensors, ctx.needs_input_grad
    return (
        _call(grad, weights.mT, ends) if of_x else None,
        _call_weight_gradient(x, grad, ends) if of_weights else None,
        None,
    )


with_gradients(
    _grouped_matmul, _gradients, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)
without_gradients(_weight_gradient)
_call, _call_weight_gradient = with_shortcut(_grouped_matmul), with_shortcut(_weight_gradient)
