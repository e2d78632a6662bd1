"""Sliding windows: copied out side by side, and summed back."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language.blocks import widen
from ...meta.array import Array, coordinate, iota
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...meta.shapes import cdiv, with_size, wrap_dim
from ...plan.builder import empty
from ...templates.copying import copy
from ...templates.elementwise import elementwise
from ...templates.operands import Pointer
from .padding import constant_pad
from .views import viewed


@triton.jit
def _overlap_sum(position, offset, x_ptr, counts, strides, step, dilation, turns, active):
    """`counts` and `strides` are those of the windows and of a window's taps."""
    total = widen(tl.zeros(active.shape, x_ptr.dtype.element_ty))
    for turn in range(turns):
        if dilation is None:
            window = position // step - (turns - 1 - turn)
            tap = position - window * step
            covers = tap < counts[1]
        else:
            tap = turn
            window = (position - tap * dilation) // step
            covers = window * step + tap * dilation == position
        covers &= active & (window >= 0) & (window < counts[0])
        total += widen(tl.load(x_ptr + (offset + window * strides[0] + tap * strides[1]), covers, 0))
    return total


def _fold(
    x: Array, dim: int, size: int, step: int, dtype: torch.dtype, dilation: int = 1, pad: int = 0
) -> Array:
    """Sums the windows along `dim`, whose taps lie along the last dimension, into `size` elements."""
    out = empty(with_size(x.shape[:-1], dim, size), dtype)
    position = replace(coordinate(out.shape, dim), offset=pad)
    elementwise(
        _overlap_sum, out, position, iota(out.shape, with_size(x.strides[:-1], dim, 0)), Pointer(x),
        (x.shape[dim], x.shape[-1]), (x.strides[dim], x.strides[-1]), step,
        *((None, cdiv(x.shape[-1], step)) if dilation == 1 else (dilation, x.shape[-1])),
    )  # fmt: skip
    return out


@op("unfold_backward", dtypes=FLOATS)
def unfold_backward(grad: Array, shape: list[int], dim: int, size: int, step: int) -> Array:
    require(min(shape, default=0) >= 0)
    require(viewed(iota(shape), "unfold", dim, size, step).shape == grad.shape)
    if not shape:
        return _fold(grad.unsqueeze(0), 0, 1, step, grad.dtype).view()
    dim = wrap_dim(dim, len(shape))
    return _fold(grad, dim, shape[dim], step, grad.dtype)


def _window_counts(
    sizes: Sequence[int], kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> list[int]:
    require(all(len(pair) == 2 for pair in (sizes, kernel, dilation, padding, stride)))
    require(min(*kernel, *dilation, *stride) > 0 and min(padding) >= 0)
    counts = [
        (sizes[k] + 2 * padding[k] - dilation[k] * (kernel[k] - 1) - 1) // stride[k] + 1 for k in (0, 1)
    ]
    require(min(counts) > 0)
    return counts


@op("im2col", dtypes=FLOATS | {torch.bool})
def im2col(x: Array, kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]) -> Array:
    require(x.ndim in (3, 4) and 0 not in x.shape[-3:])
    counts = _window_counts(x.shape[-2:], kernel, dilation, padding, stride)
    if any(padding):
        x = constant_pad(x, [padding[1], padding[1], padding[0], padding[0]], 0)
    steps = [pair[k] * x.strides[k - 2] for pair in (dilation, stride) for k in (0, 1)]
    windows = x.as_strided([*x.shape[:-2], *kernel, *counts], [*x.strides[:-2], *steps])
    out = empty([*x.shape[:-3], x.shape[-3] * math.prod(kernel), math.prod(counts)], x.dtype)
    copy(out.view(*windows.shape), windows)
    return out


@op("col2im", dtypes=FLOATS)
def col2im(
    x: Array, size: list[int], kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Array:
    counts = _window_counts(size, kernel, dilation, padding, stride)
    require(x.ndim in (2, 3) and x.shape[-2] > 0 and x.shape[-2] % math.prod(kernel) == 0)
    require(x.shape[-1] == math.prod(counts))
    windows = x.unflatten(-2, [x.shape[-2] // math.prod(kernel), *kernel]).unflatten(-1, counts)
    # Down the columns first: that pass reads the most, and its rows stay contiguous.
    rows = _fold(
        windows.movedim(-4, -1), x.ndim, size[0], stride[0], opmath(x.dtype), dilation[0], padding[0]
    )
    return _fold(rows.movedim(-3, -1), x.ndim, size[1], stride[1], x.dtype, dilation[1], padding[1])
