"""Ops that put a tensor's elements in another order."""

from collections.abc import Sequence

import torch

from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.layouts import format_strides, suggested_format
from ...meta.shapes import wrap_dims
from ...plan.builder import empty, on_cpu
from ...templates.copying import copy, empty_like


@op("flip")
def flip(x: Array, dims: list[int]) -> Array:
    out = empty_like(x)
    for dim in wrap_dims(dims, x.ndim):
        x = x.narrow(dim, x.shape[dim] - 1, x.shape[dim], step=-1)
    return copy(out, x)


def image_like(x: Array, shape: Sequence[int]) -> Array:
    """Uninitialised, for the ops whose result is channels last like their input on the CPU alone."""
    return empty(shape, x.dtype, format_strides(shape, suggested_format(x)) if on_cpu() else None)


def _as_cells(image: Array, factor: int) -> Array:
    """(..., C, H * factor, W * factor) as (..., C, factor, factor, H, W)."""
    *_, height, width = image.shape
    cells = image.unflatten(-1, [width // factor, factor]).unflatten(-3, [height // factor, factor])
    return cells.movedim(-4, -1).movedim(-3, -1)


def _pixel_shape(x: Array) -> Sequence[int]:
    require(x.numel, "empty tensor")
    require(not on_cpu() or suggested_format(x) != torch.channels_last_3d)
    return x.shape


@op("pixel_shuffle")
def pixel_shuffle(x: Array, factor: int) -> Array:
    require(x.ndim >= 3 and factor > 0 and x.shape[-3] % factor**2 == 0)
    *batch, channels, height, width = _pixel_shape(x)
    out = image_like(x, [*batch, channels // factor**2, height * factor, width * factor])
    copy(_as_cells(out, factor), x.unflatten(-3, [out.shape[-3], factor, factor]))
    return out


@op("pixel_unshuffle")
def pixel_unshuffle(x: Array, factor: int) -> Array:
    require(x.ndim >= 3 and factor > 0 and x.shape[-2] % factor == x.shape[-1] % factor == 0)
    *batch, channels, height, width = _pixel_shape(x)
    out = image_like(x, [*batch, channels * factor**2, height // factor, width // factor])
    copy(out.unflatten(-3, [channels, factor, factor]), _as_cells(x, factor))
    return out


@op("channel_shuffle")
def channel_shuffle(x: Array, groups: int) -> Array:
    require(x.ndim > 2 and groups > 0 and x.shape[1] % groups == 0)
    require(x.numel, "empty tensor")
    out, members = image_like(x, x.shape), x.shape[1] // groups
    copy(out.unflatten(1, [members, groups]), x.unflatten(1, [groups, members]).transpose(1, 2))
    return out
