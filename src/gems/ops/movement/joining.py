"""Ops that put tensors, or parts of one, side by side."""

import math
from collections.abc import Sequence
from itertools import accumulate

import torch

from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import result_type
from ...meta.layouts import format_strides, suggested_format
from ...meta.shapes import Shape, with_size, wrap_dim
from ...plan.builder import empty, on_cpu
from ...templates.copying import clone, copy, reshape
from .pieces import copy_pieces


def _joined_strides(shape: Shape, arrays: Sequence[Array]) -> Shape:
    formats = set(map(suggested_format, arrays))
    return format_strides(shape, formats.pop() if len(formats) == 1 else torch.contiguous_format)


@op("cat")
def cat(arrays: list[Array], dim: int) -> Array:
    require(arrays and all(array.shape for array in arrays))
    # An array of shape (0,) goes with any shape, but has a say in the dtype and the strides.
    parts = [array for array in arrays if array.shape != (0,)] or arrays
    dim = wrap_dim(dim, parts[0].ndim)
    require(all(part.ndim == parts[0].ndim for part in parts))
    require(all(with_size(part.shape, dim) == with_size(parts[0].shape, dim) for part in parts))
    *starts, size = accumulate((part.shape[dim] for part in parts), initial=0)
    shape = with_size(parts[0].shape, dim, size)
    out = empty(shape, result_type(arrays), _joined_strides(shape, arrays))
    targets = [out.narrow(dim, start, part.shape[dim]) for start, part in zip(starts, parts, strict=True)]
    return copy_pieces(out, list(zip(targets, parts, strict=True)))


@op("stack")
def stack(arrays: list[Array], dim: int) -> Array:
    require(arrays and all(array.shape == arrays[0].shape for array in arrays))
    shape = arrays[0].shape
    dim = wrap_dim(dim, len(shape) + 1)
    if dim == len(shape):
        return cat([array.unsqueeze(dim) for array in arrays], dim)
    return cat(arrays, dim).view(*shape[:dim], len(arrays), *shape[dim:])


def _halves(x: Array, dim: int, cut: int) -> tuple[Array, Array]:
    return x.narrow(dim, 0, cut), x.narrow(dim, cut, x.shape[dim] - cut)


@op("roll")
def roll(x: Array, shifts: list[int], dims: list[int]) -> Array:
    require(shifts and len(shifts) == max(len(dims), 1))
    if not dims:
        return roll(reshape(x, x.numel), shifts, [0]).view(*x.shape)
    require(x.shape)
    dims = [wrap_dim(dim, x.ndim) for dim in dims]
    if not x.numel:
        return clone(x)
    layout, totals = x, dict.fromkeys(dims, 0)
    for shift, dim in zip(shifts, dims, strict=True):
        totals[dim] += shift
        # On the CPU torch's strides are those of a `cat` for each dimension.
        layout = x.as_strided(x.shape, _joined_strides(x.shape, _halves(layout, dim, -shift % x.shape[dim])))
    out = empty(x.shape, x.dtype, layout.strides if on_cpu() else None)
    targets, sources = [out], [x]
    for dim, shift in totals.items():
        cut = shift % x.shape[dim]
        targets = [half for target in targets for half in _halves(target, dim, cut)]
        sources = [half for source in sources for half in _halves(source, dim, x.shape[dim] - cut)[::-1]]
    return copy_pieces(out, list(zip(targets, sources, strict=True)))


@op("repeat")
def repeat(x: Array, repeats: list[int]) -> Array:
    require(len(repeats) >= x.ndim and min(repeats, default=0) >= 0)
    x = x.expand((1,) * (len(repeats) - x.ndim) + x.shape)
    pairs = list(zip(repeats, x.shape, strict=True))
    out = empty(list(map(math.prod, pairs)), x.dtype)
    for dim in reversed(range(x.ndim)):
        x = x.unsqueeze(dim)
    copy(out.view(*(size for pair in pairs for size in pair)), x)
    return out
