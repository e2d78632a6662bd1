"""Rows of a table, and the table's gradient."""

import torch
import triton
import triton.language as tl

from ...dispatch.facts import states_facts
from ...dispatch.registry import op
from ...language.combiners import plus
from ...meta.array import Array, coordinate
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...plan.builder import empty, on_cpu
from ...plan.launch import tiles
from ...templates.copying import cast, full, reshape
from ...templates.elementwise import elementwise
from ...templates.gathering import gather
from ...templates.indexed_view import slices_along
from ...templates.reduction import Reduction, reduce
from ...templates.scattering import scatter
from .updates import INDICES


@triton.jit
def _divide_by_count(grad, count):
    return grad * (1.0 / count.to(tl.float64)).to(grad.dtype)


@triton.jit
def _gradient_if_row(grad, index, row, padding_idx):
    return tl.where((index == row) & (index != padding_idx), grad, 0)


# The work is in the rows that are picked, however large the table is.
states_facts("embedding")(lambda weight, indices, *_: {"rows": indices.numel})


@op("embedding")
def embedding(
    weight: Array, indices: Array, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Array:
    require(weight.ndim == 2 and indices.dtype in INDICES)
    view = slices_along(weight, 0, indices)
    return gather(empty(view.shape, weight.dtype), view)


def _divided_by_frequency(grad: Array, indices: Array, rows: int) -> Array:
    counts = slices_along(full([rows], 0, torch.int64), 0, indices)
    scatter(counts, 1, "sum")
    frequency = gather(empty(indices.shape, torch.int64), counts)
    elementwise(_divide_by_count, out := empty(grad.shape, opmath(grad.dtype)), grad, frequency.unsqueeze(1))
    return out


def table_gradient(
    grad: Array, indices: Array, rows: int, padding_idx: int, scale_grad_by_freq: bool, dtype: torch.dtype
) -> Array:
    """`grad` has a row for each of `indices`, which is flat."""
    if scale_grad_by_freq:
        grad = _divided_by_frequency(grad, indices, rows)
    count, width = grad.shape
    if count and tiles("table_gradient", rows=rows)["as_reduction"]:
        # A scatter in order has at most a program for each row. With few rows, a masked sum is faster.
        out, shape = empty([rows, width], dtype), (rows, count, width)
        operands = [grad.expand(shape), indices.unsqueeze(1), coordinate(shape, 0), padding_idx]
        reduce(Reduction(plus, [0], [opmath(dtype)], _gradient_if_row), out, operands, [1])
        return out
    # On the CPU torch rounds after every addition.
    total = full([rows, width], 0, dtype if on_cpu() else opmath(dtype))
    scatter(slices_along(total, 0, indices), grad, "sum", in_order=True, skipped=padding_idx)
    return cast(total, dtype)


@op("embedding_dense_backward", dtypes=FLOATS)
def embedding_backward(
    grad: Array, indices: Array, rows: int, padding_idx: int, scale_grad_by_freq: bool
) -> Array:
    require(indices.dtype in INDICES and grad.shape and grad.numel == indices.numel * grad.shape[-1])
    flat = reshape(grad, indices.numel, grad.shape[-1])
    return table_gradient(
        flat, reshape(indices, indices.numel), rows, padding_idx, scale_grad_by_freq, grad.dtype
    )
