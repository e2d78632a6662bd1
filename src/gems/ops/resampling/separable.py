"""Applies `Taps` to an image, one axis at a time."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl

from ...language.blocks import store, unravel, widen
from ...meta.array import Array
from ...meta.dtypes import opmath
from ...meta.shapes import cdiv, with_size
from ...plan.builder import empty
from ...plan.launch import launch
from ...plan.tables import table
from ...templates.copying import bits, copy, dense_in_order
from ...templates.tile_config import RowTiles
from .taps import Taps

# The taps of a 3 x 3 window. Longer loops are not unrolled, since that would slow compiling.
_MOST_UNROLLED = 9
# One AVX-512 vector. Shorter rows are merged with the resampled axis, and gathered.
_SHORTEST_ROW = 16


@triton.jit
def _weighted_tap(x_ptr, indices_ptr, weights_ptr, entry, exists, step, active, HAS_GAPS: tl.constexpr):
    index = tl.load(indices_ptr + entry, exists, 0).to(entry.dtype)
    term = tl.load(x_ptr + index * step, active & (index >= 0) if HAS_GAPS else active, 0)
    if weights_ptr is not None:
        term = widen(term) * tl.load(weights_ptr + entry, exists, 0)
    return term


@triton.jit(do_not_specialize=["m", "taps"])
def _resample(
    out_ptr, x_ptr, indices_ptr, weights_ptr, m, n, inputs, outputs, taps,
    ALONG_ROWS: tl.constexpr, UNROLLED: tl.constexpr, HAS_GAPS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """`out` is `m` by `n`. Taps pick elements of a row if `ALONG_ROWS`, and otherwise whole rows."""
    row_tile, column_tile = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(n, COLUMNS)))
    rows = (row_tile * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (column_tile * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    active = (rows < m) & (columns < n)
    if ALONG_ROWS:
        entry, exists, step = columns, columns < n, 1
        x_ptr += rows * inputs
    else:
        entry, exists, step = rows % outputs, rows < m, n
        x_ptr += rows // outputs * inputs * n + columns

    total = _weighted_tap(x_ptr, indices_ptr, weights_ptr, entry, exists, step, active, HAS_GAPS)
    if UNROLLED:
        for tap in tl.static_range(1, UNROLLED):
            total += _weighted_tap(
                x_ptr, indices_ptr, weights_ptr, entry + tap * outputs, exists, step, active, HAS_GAPS
            )
    else:
        for tap in range(1, taps):
            total += _weighted_tap(
                x_ptr, indices_ptr, weights_ptr, entry + tap * outputs, exists, step, active, HAS_GAPS
            )
    store(out_ptr + rows * n + columns, total, active)


def resample(out: Array, x: Array, axes: Sequence[Taps | None]) -> Array:
    """`axes` are the last dimensions; None leaves one as it is. `out` is dense, and is returned."""
    order = out.memory_order
    passes = {order.index(dim): taps for dim, taps in enumerate(axes, x.ndim - len(axes)) if taps}
    if not out.numel:
        return out
    if not passes:
        return copy(out, x)
    last = max(passes)
    # The innermost axis needs gathers, so it goes after the axes that shrink and before those that grow.
    dims = sorted(passes, key=lambda dim: 0 if dim == last else passes[dim].outputs - passes[dim].inputs)
    x = dense_in_order(x, order).permute(order)
    for dim in dims[:-1]:
        dtype = x.dtype if passes[dim].weights is None else opmath(x.dtype)
        x = _resample_axis(empty(with_size(x.shape, dim, passes[dim].outputs), dtype), x, dim, passes[dim])
    _resample_axis(out.permute(order), x, dims[-1], passes[dims[-1]])
    return out


def _resample_axis(out: Array, x: Array, dim: int, taps: Taps) -> Array:
    n = math.prod(x.shape[dim + 1 :])
    if is_along_rows := n < _SHORTEST_ROW:
        taps = taps.interleaved(n)
        n = taps.outputs
    m, count = out.numel // n, taps.indices.shape[1]
    indices = table(taps.indices.T.astype(np.int32 if taps.inputs < 2**31 else np.int64))
    if taps.weights is None:
        operands = (bits(out), bits(x), indices, None)
    else:
        weight_type = np.float64 if x.dtype == torch.float64 else np.float32
        operands = (out, x, indices, table(taps.weights.T.astype(weight_type)))  # type: ignore[assignment]
    tiles = RowTiles.look_up("resample", taps=count)
    rows, columns = tiles.shape(n)
    launch(
        _resample, cdiv(m, rows) * cdiv(n, columns), *operands, m, n, taps.inputs, taps.outputs, count,
        is_along_rows, count if count <= _MOST_UNROLLED else 0, bool(taps.indices.min() < 0), rows, columns,
        **tiles.launch_options,
    )  # fmt: skip
    return out
