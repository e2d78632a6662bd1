"""The gradients of a norm over rows: layer norm, or without a mean RMS norm.

The input's gradient sums along each row, and the parameters' down the columns. Where a row fits a block,
one kernel does both, so that the data is read once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import triton
import triton.language as tl

from ...language.blocks import store, widen
from ...language.combiners import plus
from ...meta.array import Array
from ...meta.shapes import cdiv, next_power_of_2
from ...meta.symbolic import maximum
from ...plan.builder import empty
from ...plan.launch import launch, tiles
from ...templates.normalization import normalize
from ...templates.reduction import Reduction, reduce
from ...templates.tile_config import TileConfig
from .standardizing import gradient_sums, gradient_terms, input_gradient, weighted


@triton.jit
def _gradient_plus(along_unit, total, grad, x, mean, rstd, weight, share, addend):
    grad = input_gradient(along_unit, total, grad, x, mean, rstd, weight, share)
    if addend is not None:
        grad += addend
    return grad


@triton.jit
def _both_gradients(
    out_ptr, partial_ptrs, grad_ptr, x_ptr, mean_ptr, rstd_ptr, weight_ptr, addend_ptr,
    rows, columns, rows_in_part, share, TOTAL: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    part, column = tl.program_id(0).to(INDEX), tl.arange(0, COLUMNS)
    inside = column < columns
    of_weight, of_bias = tl.zeros((COLUMNS,), TOTAL), tl.zeros((COLUMNS,), TOTAL)
    for row in range(part * rows_in_part, tl.minimum(rows, (part + 1) * rows_in_part)):
        at = row * columns + column
        grad, x = widen(tl.load(grad_ptr + at, inside)), widen(tl.load(x_ptr + at, inside))
        rstd = widen(tl.load(rstd_ptr + row))
        mean = None if mean_ptr is None else widen(tl.load(mean_ptr + row))
        weight = None if weight_ptr is None else widen(tl.load(weight_ptr + column, inside))
        addend = None if addend_ptr is None else widen(tl.load(addend_ptr + at, inside))

        term, _ = gradient_terms(grad, x, mean, rstd, None)
        along_unit = tl.sum(tl.where(inside, weighted(term, weight), 0))
        total = tl.sum(tl.where(inside, weighted(grad, weight), 0))
        of_weight += term
        of_bias += grad
        store(
            out_ptr + at,
            _gradient_plus(along_unit, total, grad, x, mean, rstd, weight, share, addend),
            inside,
        )
    tl.store(partial_ptrs[0] + part * columns + column, of_weight, inside)
    tl.store(partial_ptrs[1] + part * columns + column, of_bias, inside)


@dataclass(frozen=True, kw_only=True)
class _OnePassTiles(TileConfig):
    programs: int
    min_rows: int  # For each program.


def row_gradients(
    out: Array | None, of_parameters: Sequence[Array], dims: range, grad: Array, x: Array,
    mean: Array | None, rstd: Array, weight: Array | None, addend: Array | None = None,
) -> None:  # fmt: skip
    """`out` gets the input's gradient plus `addend`; `of_parameters`, if any, the weight's and the bias's."""
    rows, columns = math.prod(x.shape[: dims[0]]), math.prod(x.shape[dims[0] :])
    sums, arrays = gradient_sums(x.dtype), (grad, x, mean, rstd, weight)
    one_pass = tiles("row_gradients", rows=rows, columns=columns)  # Empty where two kernels are faster.
    if out and of_parameters and one_pass and all(each.is_contiguous for each in (*arrays, addend) if each):
        config = _OnePassTiles.of(one_pass)
        rows_in_part = maximum(cdiv(rows, config.programs), config.min_rows)
        parts = cdiv(rows, rows_in_part)
        partials = [empty((parts, *x.shape[dims[0] :]), dtype) for dtype in sums.dtypes]
        launch(
            _both_gradients, parts, out, partials, *arrays, addend, rows, columns, rows_in_part, 1 / columns,
            sums.dtypes[0], next_power_of_2(columns), **config.launch_options,
        )  # fmt: skip
        reduce(Reduction(plus, sums.identity, sums.dtypes), of_parameters, partials, [0])
        return
    if out:
        normalize(sums, _gradient_plus, out, arrays, dims, [None, None], [1 / columns, addend])
    if of_parameters:
        reduce(sums, of_parameters, [grad, x, mean, rstd, None], range(dims[0]))
