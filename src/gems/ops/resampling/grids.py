"""`grid_sample` in two dimensions. A first pass turns each grid point into taps: pixels and weights."""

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

_AXIS_TAPS = {0: 2, 1: 1, 2: 4}  # Taps along an axis, by torch's mode: bilinear, nearest, bicubic.
_PADDINGS = {0: "zeros", 1: "border", 2: "reflection"}


@triton.jit
def _apply_padding(coordinate, size, PADDING: tl.constexpr, ALIGN_CORNERS: tl.constexpr):
    """A coordinate brought into the image as the padding mode says, and the derivative of that."""
    slope = tl.full(coordinate.shape, 1, coordinate.dtype)
    if PADDING == "reflection":
        edge, span = (0.0 if ALIGN_CORNERS else -0.5), (size - 1 if ALIGN_CORNERS else size)
        offset = libdevice.fmod(tl.abs(coordinate - edge), tl.zeros_like(coordinate) + 2 * span)
        slope = tl.where((coordinate < edge) != (offset > span), -slope, slope)
        coordinate = tl.where(offset > span, 2 * span - offset, offset) + edge
    if PADDING != "zeros":
        slope = tl.where((coordinate > 0) & (coordinate < size - 1), slope, 0)
        coordinate = tl.where(coordinate > 0, tl.minimum(coordinate, size - 1), 0)
    return coordinate, slope


@triton.jit
def _tap(
    point,
    tap,
    size,
    AXIS_TAPS: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGN_CORNERS: tl.constexpr,
    PROPAGATES_NAN: tl.constexpr,
):
    """Along one axis: the tap's index or -1, its weight, and the weight's slope against `point`."""
    size = size.to(point.dtype)
    gain = (size - 1 if ALIGN_CORNERS else size) * 0.5
    coordinate = tl.fma(point + 1, gain, tl.full(point.shape, 0 if ALIGN_CORNERS else -0.5, point.dtype))
    if AXIS_TAPS == 4:  # `taps.keys_cubic` with a = -0.75, and its derivative.
        index = tl.floor(coordinate) + (tap - 1).to(point.dtype)
        distance = coordinate - tl.floor(coordinate) - (tap - 1).to(point.dtype)
        d, is_near = tl.abs(distance), (tap == 1) | (tap == 2)
        weight = tl.where(is_near, (1.25 * d - 2.25) * d * d + 1, ((-0.75 * d + 3.75) * d - 6) * d + 3)
        slope = tl.where(is_near, (3.75 * d - 4.5) * d, (-2.25 * d + 7.5) * d - 6)
        slope = tl.where(tap < 2, slope, -slope)
        index, _ = _apply_padding(index, size, PADDING, ALIGN_CORNERS)
    else:
        coordinate, slope = _apply_padding(coordinate, size, PADDING, ALIGN_CORNERS)
        if not PROPAGATES_NAN:  # As on torch's GPUs, what does not fit an int32 moves outside the image.
            coordinate = tl.where(tl.abs(coordinate) < 2147483648.0, coordinate, -100)
        if AXIS_TAPS == 2:
            index, fraction = tl.floor(coordinate) + tap.to(point.dtype), coordinate - tl.floor(coordinate)
            weight, slope = tl.where(tap == 0, 1 - fraction, fraction), tl.where(tap == 0, -slope, slope)
        else:
            index, weight, slope = (
                libdevice.rint(coordinate),
                tl.zeros_like(coordinate) + 1,
                tl.zeros_like(coordinate),
            )
    return tl.where((index >= 0) & (index < size), index, -1).to(tl.int64), weight, slope * gain


@triton.jit
def _taps(
    x,
    y,
    tap,
    width,
    height,
    AXIS_TAPS: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGN_CORNERS: tl.constexpr,
    PROPAGATES_NAN: tl.constexpr,
):
    column, x_weight, x_slope = _tap(
        x, tap % AXIS_TAPS, width, AXIS_TAPS, PADDING, ALIGN_CORNERS, PROPAGATES_NAN
    )
    row, y_weight, y_slope = _tap(
        y, tap // AXIS_TAPS, height, AXIS_TAPS, PADDING, ALIGN_CORNERS, PROPAGATES_NAN
    )
    return (
        tl.where((row < 0) | (column < 0), -1, row * width + column),
        x_weight * y_weight,
        x_slope * y_weight,
        y_slope * x_weight,
    )


@triton.jit
def _sample(plane, entry, x_ptr, indices_ptr, weights_ptr, points, TAPS: tl.constexpr, active):
    total = tl.zeros(active.shape, weights_ptr.dtype.element_ty)
    for tap in tl.static_range(TAPS):
        index = tl.load(indices_ptr + entry + tap * points, active, -1)
        value = widen(tl.load(x_ptr + plane + index, active & (index >= 0), 0))
        total += value * tl.load(weights_ptr + entry + tap * points, active)
    return total


@triton.jit
def _grid_gradient_terms(grad, index, x_slope, y_slope, plane, x_ptr, active):
    term = grad * widen(tl.load(x_ptr + plane + index, active & (index >= 0), 0))
    return term * x_slope, term * y_slope


def _tables(x: Array, grid: Array, mode: int, padding: int, align_corners: bool, count: int) -> list[Array]:
    """The first `count` of indices, weights and both slopes, each as (image, 1, tap, row, column)."""
    require(
        x.ndim == grid.ndim == 4 and (grid.shape[0], grid.shape[3], grid.dtype) == (x.shape[0], 2, x.dtype)
    )
    require(mode in _AXIS_TAPS and padding in _PADDINGS)
    require(x.numel and grid.numel, "empty tensor")
    axis_taps = _AXIS_TAPS[mode]
    shape = (x.shape[0], 1, axis_taps * axis_taps, *grid.shape[1:3])
    tables = [empty(shape, opmath(x.dtype) if k else torch.int64) for k in range(count)]
    points = [grid.select(3, k).unsqueeze(1).unsqueeze(1) for k in (0, 1)]
    elementwise(
        _taps, tables, *points, iota(shape, (0, 0, 1, 0, 0)), x.shape[3], x.shape[2],
        tl.constexpr(axis_taps), _PADDINGS[padding], align_corners, on_cpu(),
    )  # fmt: skip
    return tables


@op("grid_sampler_2d", dtypes=FLOATS)
def grid_sampler_2d(x: Array, grid: Array, mode: int, padding: int, align_corners: bool) -> Array:
    indices, weights = _tables(x, grid, mode, padding, align_corners, 2)
    x, out = contiguous(x), empty((*x.shape[:2], *grid.shape[1:3]), x.dtype)
    planes = iota(out.shape, (*x.strides[:2], 0, 0))
    entries = iota(out.shape, indices.select(2).expand(out.shape).strides)
    elementwise(
        _sample, out, planes, entries, Pointer(x), Pointer(indices), Pointer(weights), indices.strides[2],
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
    shape, acc_dtype = (*x.shape[:2], *indices.shape[2:]), opmath(x.dtype)
    x, grad = contiguous(x), grad.unsqueeze(2).expand(shape)

    grid_grad = full(grid.shape, 0, x.dtype) if _AXIS_TAPS[mode] == 1 else empty(grid.shape, x.dtype)
    if _AXIS_TAPS[mode] > 1:
        operands = [grad, indices, *slopes, iota(shape, (*x.strides[:2], 0, 0, 0)), Pointer(x)]
        sums = Reduction(plus, [0, 0], [acc_dtype, acc_dtype], _grid_gradient_terms)
        reduce(sums, [grid_grad.select(3, 0), grid_grad.select(3, 1)], operands, [1, 2])
    if not wanted[0]:
        return None, grid_grad

    tap_grads, x_grad = empty(shape, acc_dtype), full(x.shape, 0, acc_dtype)
    elementwise(times, tap_grads, grad, weights)
    plane = x.shape[2] * x.shape[3]
    scatter(
        IndexedView(x_grad, (*x_grad.strides[:2], 0, 0, 0), indices.expand(shape), plane, 1), tap_grads, "sum"
    )
    return cast(x_grad, x.dtype), grid_grad
