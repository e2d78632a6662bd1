"""Padding with a constant, a mirror image or the edge's values. A negative width crops."""

from collections.abc import Callable
from dataclasses import replace

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...meta.array import Array, coordinate
from ...meta.declining import require
from ...meta.dtypes import FLOATS, NUMERIC, opmath
from ...meta.layouts import format_strides, suggested_format
from ...meta.shapes import Shape
from ...plan.builder import empty
from ...plan.number import Number, Scalar, number
from ...templates.copying import cast, clone, copy, fill
from ...templates.determinism import decline_if_deterministic_on_gpu
from ...templates.elementwise import elementwise
from ...templates.gathering import gather
from ...templates.indexed_view import IndexedView
from ...templates.outputs import laid_out_alike
from ...templates.scattering import scatter
from .shuffles import image_like

Widths = dict[int, tuple[int, int]]  # Before and after, by dimension.

# Up to this size one fill of everything is quicker than one for each border.
_SMALL = 1 << 20


def _widths(x: Array, pad: list[int]) -> Widths:
    require(len(pad) % 2 == 0 and len(pad) <= 2 * x.ndim)
    return {x.ndim - 1 - k // 2: (pad[k], pad[k + 1]) for k in range(0, len(pad), 2)}


def _padded_shape(x: Array, widths: Widths) -> Shape:
    return tuple(size + sum(widths.get(dim, ())) for dim, size in enumerate(x.shape))


@op("constant_pad_nd", dynamic=["value"])
def constant_pad(x: Array, pad: list[int], value: Number | Scalar) -> Array:
    widths, memory_format = _widths(x, pad), suggested_format(x)
    shape = _padded_shape(x, widths)
    for dim, (before, after) in widths.items():
        kept = x.shape[dim] + min(before, 0) + min(after, 0)
        require(kept >= 0)
        x = x.narrow(dim, max(-before, 0), kept)
    if max(pad, default=0) <= 0:
        return clone(x)
    inside = out = empty(shape, x.dtype, format_strides(shape, memory_format))
    borders = []
    for dim, (before, _) in sorted(widths.items()):
        start, end = max(before, 0), max(before, 0) + x.shape[dim]
        borders += [inside.narrow(dim, 0, start), inside.narrow(dim, end, shape[dim] - end)]
        inside = inside.narrow(dim, start, x.shape[dim])
    for border in [out] if out.numel <= _SMALL else borders:
        fill(border, value)
    copy(inside, x)
    return out


@triton.jit
def _source_offset(first, second, third, befores, sizes, steps, REFLECTS: tl.constexpr):
    coordinates = (first, second, third)
    offset = 0
    for k in tl.static_range(len(sizes)):
        inner, last = coordinates[k] - befores[k], sizes[k] - 1
        inner = last - tl.abs(last - tl.abs(inner)) if REFLECTS else tl.minimum(tl.maximum(inner, 0), last)
        offset += inner * steps[k]
    return offset


def _sources(x: Array, pad: list[int], rank: int, reflects: bool) -> IndexedView:
    """The element of `x` that each element of the padded result repeats."""
    require(len(pad) == 2 * rank and x.ndim - rank in (1, 2) and 0 not in x.shape[-rank - 1 :])
    require(x.numel, "empty tensor")
    widths = _widths(x, pad)
    shape, dims = _padded_shape(x, widths), sorted(widths)
    require(min(shape[-rank:]) > 0)
    require(not reflects or all(max(widths[dim]) < x.shape[dim] for dim in dims))
    offsets = empty(shape[-rank:], torch.int32 if x.span < 2**31 else torch.int64)
    coordinates = [coordinate(offsets.shape, k) if k < rank else None for k in range(3)]
    befores = [widths[dim][0] for dim in dims]
    steps = [number(x.strides[dim]).to(offsets.dtype) for dim in dims]
    elementwise(_source_offset, offsets, *coordinates, befores, x.shape[-rank:], steps, reflects)
    return IndexedView(x, (*x.strides[:-rank], *[0] * rank), offsets.expand(shape), x.span, 1)


def _forward(rank: int, reflects: bool) -> Callable[..., Array]:
    def plan(x: Array, pad: list[int]) -> Array:
        sources = _sources(x, pad, rank, reflects)
        return gather(image_like(x, sources.shape), sources)

    return plan


def _backward(rank: int, reflects: bool) -> Callable[..., Array]:
    def plan(grad: Array, x: Array, pad: list[int]) -> Array:
        decline_if_deterministic_on_gpu()
        require(grad.dtype == x.dtype)
        total = fill(image_like(replace(x, dtype=opmath(x.dtype)), x.shape), 0)
        sources = _sources(total, pad, rank, reflects)
        require(grad.shape == sources.shape)
        scatter(sources, grad, "sum")
        return cast(total, x.dtype)

    return plan


for _rank in 1, 2, 3:
    for _mode, _reflects in ("reflection", True), ("replication", False):
        op(f"{_mode}_pad{_rank}d", dtypes=NUMERIC, out=laid_out_alike)(_forward(_rank, _reflects))
        op(f"{_mode}_pad{_rank}d_backward", dtypes=FLOATS, out=laid_out_alike)(_backward(_rank, _reflects))
