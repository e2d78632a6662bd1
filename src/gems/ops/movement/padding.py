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
from ...templates.copying import cast, copy, empty_like, fill
from ...templates.determinism import decline_if_deterministic_on_gpu
from ...templates.elementwise import elementwise
from ...templates.gathering import gather
from ...templates.indexed_view import IndexedView
from ...templates.outputs import laid_out_alike
from ...templates.scattering import scatter
from .row_padding import Mode, repeated_index, try_padding_rows
from .shuffles import image_like

Widths = dict[int, tuple[int, int]]  # Before and after, by dimension.

# Up to this size one fill of everything is quicker than one for each border.
_SMALL = 1 << 20
_REPEATING: tuple[Mode, ...] = ("reflection", "replication")


def _widths(x: Array, pad: list[int]) -> Widths:
    require(len(pad) % 2 == 0 and len(pad) <= 2 * x.ndim)
    return {x.ndim - 1 - k // 2: (pad[k], pad[k + 1]) for k in range(0, len(pad), 2)}


def _padded_shape(x: Array, widths: Widths) -> Shape:
    return tuple(size + sum(widths.get(dim, ())) for dim, size in enumerate(x.shape))


def _befores(widths: Widths) -> dict[int, int]:
    return {dim: before for dim, (before, after) in widths.items() if before or after}


@op("constant_pad_nd", dynamic=["value"])
def constant_pad(x: Array, pad: list[int], value: Number | Scalar) -> Array:
    widths, kept = _widths(x, pad), x
    shape = _padded_shape(x, widths)
    for dim, (before, after) in widths.items():
        length = x.shape[dim] + min(before, 0) + min(after, 0)
        require(length >= 0)
        kept = kept.narrow(dim, max(-before, 0), length)
    if max(pad, default=0) <= 0:  # The value is not even checked then.
        out = empty_like(kept)
        return out if try_padding_rows(out, x, _befores(widths), "constant") else copy(out, kept)
    inside = out = empty(shape, x.dtype, format_strides(shape, suggested_format(x)))
    if try_padding_rows(out, x, _befores(widths), "constant", value):
        return out
    borders = []
    for dim, (before, _) in sorted(widths.items()):
        start, end = max(before, 0), max(before, 0) + kept.shape[dim]
        borders += [inside.narrow(dim, 0, start), inside.narrow(dim, end, shape[dim] - end)]
        inside = inside.narrow(dim, start, kept.shape[dim])
    for border in [out] if out.numel <= _SMALL else borders:
        fill(border, value)
    copy(inside, kept)
    return out


@triton.jit
def _source_offset(first, second, third, befores, sizes, steps, MODE: tl.constexpr):
    coordinates = (first, second, third)
    offset = 0
    for k in tl.static_range(len(sizes)):
        offset += repeated_index(coordinates[k] - befores[k], sizes[k], MODE) * steps[k]
    return offset


def _checked_widths(x: Array, pad: list[int], rank: int, mode: Mode) -> Widths:
    require(len(pad) == 2 * rank and x.ndim - rank in (1, 2) and 0 not in x.shape[-rank - 1 :])
    require(x.numel, "empty tensor")
    widths = _widths(x, pad)
    require(min(_padded_shape(x, widths)[-rank:]) > 0)
    require(mode != "reflection" or all(max(sides) < x.shape[dim] for dim, sides in widths.items()))
    return widths


def _sources(x: Array, widths: Widths, mode: Mode) -> IndexedView:
    """The element of `x` that each element of the padded result repeats."""
    shape, dims, rank = _padded_shape(x, widths), sorted(widths), len(widths)
    offsets = empty(shape[-rank:], torch.int32 if x.span < 2**31 else torch.int64)
    coordinates = [coordinate(offsets.shape, k) if k < rank else None for k in range(3)]
    befores = [widths[dim][0] for dim in dims]
    steps = [number(x.strides[dim]).to(offsets.dtype) for dim in dims]
    elementwise(_source_offset, offsets, *coordinates, befores, x.shape[-rank:], steps, mode)
    return IndexedView(x, (*x.strides[:-rank], *[0] * rank), offsets.expand(shape), x.span, 1)


def _forward(rank: int, mode: Mode) -> Callable[..., Array]:
    def plan(x: Array, pad: list[int]) -> Array:
        widths = _checked_widths(x, pad, rank, mode)
        out = image_like(x, _padded_shape(x, widths))
        return (
            out
            if try_padding_rows(out, x, _befores(widths), mode)
            else gather(out, _sources(x, widths, mode))
        )

    return plan


def _backward(rank: int, mode: Mode) -> Callable[..., Array]:
    def plan(grad: Array, x: Array, pad: list[int]) -> Array:
        decline_if_deterministic_on_gpu()
        require(grad.dtype == x.dtype)
        total = fill(image_like(replace(x, dtype=opmath(x.dtype)), x.shape), 0)
        sources = _sources(total, _checked_widths(x, pad, rank, mode), mode)
        require(grad.shape == sources.shape)
        scatter(sources, grad, "sum")
        return cast(total, x.dtype)

    return plan


for _rank in 1, 2, 3:
    for _mode in _REPEATING:
        op(f"{_mode}_pad{_rank}d", dtypes=NUMERIC, out=laid_out_alike)(_forward(_rank, _mode))
        op(f"{_mode}_pad{_rank}d_backward", dtypes=FLOATS, out=laid_out_alike)(_backward(_rank, _mode))
