"""`grid_sample` in two dimensions. A first pass turns each point of the grid into taps."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...language.blocks import widen
from ...language.combiners import plus, times
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...plan.builder import empty, on_cpu
from ...templates.copying import cast, contiguous, full
from ...templates.determinism import decline_if_deterministic_on_gpu
from ...templates.elementwise import elementwise
from ...templates.indexed_view import IndexedView
from ...templates.operands import Pointer
from ...templates.reduction import Reduction, reduce
from ...templates.scattering import scatter

_SIDES = {0: 2, 1: 1, 2: 4}  # Taps along an axis, by torch's mode: bilinear, nearest, bicubic.
_PADDINGS = {0: "zeros", 1: "border", 2: "reflection"}


@triton.jit
def _folded(place, size, PADDING: tl.constexpr, ALIGNED: tl.constexpr):
    """A place brought into the image as the padding says, and the slope of that."""
    slope = tl.full(place.shape, 1, place.dtype)
    if PADDING == "reflection":
        edge, span = (0.0 if ALIGNED else -0.5), (size - 1 if ALIGNED else size)
        along = libdevice.fmod(tl.abs(place - edge), tl.zeros_like(place) + 2 * span)
        slope = tl.where((place < edge) != (along > span), -slope, slope)
        place = tl.where(along > span, 2 * span - along, along) + edge
    if PADDING != "zeros":
        slope = tl.where((place > 0) & (place < size - 1), slope, 0)
        place = tl.where(place > 0, tl.minimum(place, size - 1), 0)
    return place, slope


@triton.jit
def _tap(
    point,
    tap,
    size,
    SIDE: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGNED: tl.constexpr,
    SPREADS_NAN: tl.constexpr,
):
    """Along one axis: the tap's index or -1, its weight, and the weight's slope against `point`."""
    size = size.to(point.dtype)
    gain = (size - 1 if ALIGNED else size) * 0.5
    place = tl.fma(point + 1, gain, tl.full(point.shape, 0 if ALIGNED else -0.5, point.dtype))
    if SIDE == 4:
        index = tl.floor(place) + (tap - 1).to(point.dtype)
        ahead = place - tl.floor(place) - (tap - 1).to(point.dtype)
        d, is_near = tl.abs(ahead), (tap == 1) | (tap == 2)
        weight = tl.where(is_near, (1.25 * d - 2.25) * d * d + 1, ((-0.75 * d + 3.75) * d - 6) * d + 3)
        slope = tl.where(is_near, (3.75 * d - 4.5) * d, (-2.25 * d + 7.5) * d - 6)
        slope = tl.where(tap < 2, slope, -slope)
        index, _ = _folded(index, size, PADDING, ALIGNED)
    else:
        place, slope = _folded(place, size, PADDING, ALIGNED)
        if not SPREADS_NAN:
            place = tl.where(tl.abs(place) < 2147483648.0, place, -100)
        if SIDE == 2:
            index, fraction = tl.floor(place) + tap.to(point.dtype), place - tl.floor(place)
            weight, slope = tl.where(tap == 0, 1 - fraction, fraction), tl.where(tap == 0, -slope, slope)
        else:
            index, weight, slope = libdevice.rint(place), tl.zeros_like(place) + 1, tl.zeros_like(place)
    return tl.where((index >= 0) & (index < size), index, -1).to(tl.int64), weight, slope * gain


@triton.jit
def _taps(
    x,
    y,
    tap,
    width,
    height,
    SIDE: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGNED: tl.constexpr,
    SPREADS_NAN: tl.constexpr,
):
    column, across, x_slope = _tap(x, tap % SIDE, width, SIDE, PADDING, ALIGNED, SPREADS_NAN)
    row, down, y_slope = _tap(y, tap // SIDE, height, SIDE, PADDING, ALIGNED, SPREADS_NAN)
    return (
        tl.where((row < 0) | (column < 0), -1, row * width + column),
        across * down,
        x_slope * down,
        y_slope * across,
    )


@triton.jit
def _sampled(plane, entry, x_ptr, indices_ptr, weights_ptr, points, TAPS: tl.constexpr, active):
    total = tl.zeros(active.shape, weights_ptr.dtype.element_ty)
    for tap in tl.static_range(TAPS):
        index = tl.load(indices_ptr + entry + tap * points, active, -1)
        value = widen(tl.load(x_ptr + plane + index, active & (index >= 0), 0))
        total += value * tl.load(weights_ptr + entry + tap * points, active)
    return total


@triton.jit
def _pulls(grad, index, x_slope, y_slope, plane, x_ptr, active):
    pull = grad * widen(tl.load(x_ptr + plane + index, active & (index >= 0), 0))
    return pull * x_slope, pull * y_slope


def _tables(x: Array, grid: Array, mode: int, padding: int, align_corners: bool, count: int) -> list[Array]:
    """The first `count` of indices, weights and both slopes, each as (image, 1, tap, row, column)."""
    require(
        x.ndim == grid.ndim == 4 and (grid.shape[0], grid.shape[3], grid.dtype) == (x.shape[0], 2, x.dtype)
    )
    require(mode in _SIDES and padding in _PADDINGS)
    require(x.numel and grid.numel, "empty tensor")
    side = _SIDES[mode]
    shape = (x.shape[0], 1, side * side, *grid.shape[1:3])
    tables = [empty(shape, opmath(x.dtype) if k else torch.int64) for k in range(count)]
    points = [grid.select(3, k).unsqueeze(1).unsqueeze(1) for k in (0, 1)]
    elementwise(
        _taps, tables, *points, iota(shape, (0, 0, 1, 0, 0)), x.shape[3], x.shape[2],
        tl.constexpr(side), _PADDINGS[padding], align_corners, on_cpu(),
    )  # fmt: skip
    return tables


@op("grid_sampler_2d", dtypes=FLOATS)
def grid_sampler_2d(x: Array, grid: Array, mode: int, padding: int, align_corners: bool) -> Array:
    indices, weights = _tables(x, grid, mode, padding, align_corners, 2)
    x, out = contiguous(x), empty((*x.shape[:2], *grid.shape[1:3]), x.dtype)
    planes = iota(out.shape, (*x.strides[:2], 0, 0))
    entries = iota(out.shape, indices.select(2).expand(out.shape).strides)
    elementwise(
        _sampled, out, planes, entries, Pointer(x), Pointer(indices), Pointer(weights), indices.strides[2],
        tl.constexpr(indices.shape[2]),
    )  # fmt: skip
    return out


@op("grid_sampler_2d_backward", dtypes=FLOATS)
def grid_sampler_2d_backward(
    grad: Array, x: Array, grid: Array, mode: int, padding: int, align_corners: bool, wanted: list[bool]
) -> tuple[Array | None, Array]:
    decline_if_deterministic_on_gpu()
    indices, weights, *slopes = _tables(x, grid, mode, padding, align_corners, 4)
    require((grad.shape, grad.dtype) == ((*x.shape[:2], *grid.shape[1:3]), x.dtype))
    shape, real = (*x.shape[:2], *indices.shape[2:]), opmath(x.dtype)
    x, grad = contiguous(x), grad.unsqueeze(2).expand(shape)

    grid_grad = full(grid.shape, 0, x.dtype) if _SIDES[mode] == 1 else empty(grid.shape, x.dtype)
    if _SIDES[mode] > 1:
        operands = [grad, indices, *slopes, iota(shape, (*x.strides[:2], 0, 0, 0)), Pointer(x)]
        pulls = Reduction(plus, [0, 0], [real, real], _pulls)
        reduce(pulls, [grid_grad.select(3, 0), grid_grad.select(3, 1)], operands, [1, 2])
    if not wanted[0]:
        return None, grid_grad

    shares, x_grad = empty(shape, real), full(x.shape, 0, real)
    elementwise(times, shares, grad, weights)
    plane = x.shape[2] * x.shape[3]
    scatter(
        IndexedView(x_grad, (*x_grad.strides[:2], 0, 0, 0), indices.expand(shape), plane, 1), shares, "sum"
    )
    return cast(x_grad, x.dtype), grid_grad
