"""A convolution, plain or transposed, and the gradient of its weights, in any number of dimensions.

Images are (group, image, *pixel, channel) here, and weights (group, output channel, *tap, input channel).
"""

import itertools
import math
from collections.abc import Sequence

from ...meta.array import Array
from ...meta.shapes import contiguous_strides
from ...plan.builder import empty
from ...plan.launch import tiles
from ...templates.copying import copy, fill
from ..blas.matmul import matmul
from .axes import ConvAxis, Window, groups_last, padding_for, patches, select_phase
from .box_gemm import box_tiles, convolve_by_boxes
from .col2im import convolve_by_col2im, prefers_col2im
from .implicit_gemm import implicit_gemm
from .matrices import Matrices
from .packing import Padding, packed, rearrange
from .planar_gemm import convolve_by_planar_gemm, weight_gradient_by_planar_gemm
from .planar_stencil import PlanarTiles, convolve_planes, planar_tiles, weight_gradient_of_planes
from .sliding import LONGEST_WINDOW, convolve_by_sliding, weight_gradient_by_sliding
from .stencil import convolve_by_stencil, weight_gradient_by_stencil
from .winograd import convolve_by_winograd, prefers_winograd, weight_gradient_by_winograd

# Planes of a multiple of this many pixels can be read where they are, in aligned vectors.
_ALIGNED_PIXELS = 16  # Unless the vendor's table has a `plane_multiple`.


def convolve(
    out: Array, x: Array, weight: Array, bias: Array | None, windows: Sequence[Window], transposed: bool,
    precision: str,
) -> None:  # fmt: skip
    if all(window.is_point for window in windows) and _try_as_matmul(out, x, weight, bias, precision):
        return
    inner = 0 if _takes_stencils(weight) else -1
    is_planar = out.shape[inner] > 1 and out.strides[inner] > 1
    has_phases = transposed and any(min(window.stride, window.size) > 1 for window in windows)
    if transposed and prefers_col2im(weight, windows):
        convolve_by_col2im(out, x, weight, bias, windows, precision)
    elif has_phases and is_planar and not _planar_tiles(out, x, weight):
        # Phases interleave in a plane, so that their stores would be scattered.
        staging = empty(out.transpose(inner, -1).shape, out.dtype).transpose(inner, -1)
        _convolve_by_patches(staging, x, weight, bias, windows, transposed, precision)
        copy(out, staging)
    else:
        _convolve_by_patches(out, x, weight, bias, windows, transposed, precision)


def _convolve_by_patches(
    out: Array, x: Array, weight: Array, bias: Array | None, windows: Sequence[Window], transposed: bool,
    precision: str,
) -> None:  # fmt: skip
    phases_by_dim = [
        window.transposed_phases(size) if transposed else [window.axis(size)]
        for window, size in zip(windows, out.shape[2:-1], strict=True)
    ]
    reached = tuple(sum(len(phase.outputs) for phase in phases) for phases in phases_by_dim)
    if reached != out.shape[2:-1]:  # The other outputs get only the bias.
        copy(out, bias.view(out.shape[0], *[1] * (out.ndim - 2), out.shape[-1])) if bias else fill(out, 0)
    if not all(phases_by_dim):
        return
    phases = list(itertools.product(*phases_by_dim))
    if config := _planar_tiles(out, x, weight):
        convolve_planes(out, x, weight, bias, phases, config)
    elif _takes_stencils(weight):
        convolve_by_stencil(out, x, weight, bias, phases)
    elif _slides(out, weight, windows):
        x = packed(groups_last(x))
        for axes in phases:
            target, taps = select_phase(out, weight, axes)
            convolve_by_sliding(groups_last(target), x, packed(groups_last(taps)), bias, axes)
    elif boxes := box_tiles(out, x, weight, phases[0], precision):
        x = packed(x)
        for axes in phases:
            target, taps = select_phase(out, weight, axes)
            convolve_by_boxes(target, x, packed(taps), bias, axes, precision, boxes)
    elif prefers_winograd(weight, phases[0], x.shape[1]):
        convolve_by_winograd(out, x, weight, bias, phases[0])
    elif not transposed and _prefers_planar_gemm(out, x, weight):
        convolve_by_planar_gemm(out, x, weight, bias, phases[0], precision)
    else:
        _convolve_by_gemm(out, x, weight, bias, phases, precision)


def _convolve_by_gemm(
    out: Array, x: Array, weight: Array, bias: Array | None, phases: Sequence[Sequence[ConvAxis]],
    precision: str,
) -> None:  # fmt: skip
    rank, is_depthwise = x.ndim - 3, _is_depthwise(weight)
    padding = list(map(padding_for, zip(*phases, strict=True), x.shape[2:-1]))
    x = _pack(x, padding, is_depthwise)
    for axes in phases:
        target, taps = select_phase(out, weight, axes)
        implicit_gemm(
            Matrices(target, 1 + rank),
            Matrices(patches(x, axes, padding), 1 + rank),
            _weight_matrices(taps, is_depthwise),
            precision,
            bias,
        )


def weight_gradient(out: Array, x: Array, grad: Array, windows: Sequence[Window], precision: str) -> None:
    axes = [window.axis(size) for window, size in zip(windows, grad.shape[2:-1], strict=True)]
    if config := _planar_tiles(grad, x, out):
        weight_gradient_of_planes(out, x, grad, axes, config)
    elif _takes_stencils(out):
        weight_gradient_by_stencil(out, x, grad, axes)
    elif _slides(x, out, windows):
        x, grad = packed(groups_last(x)), packed(groups_last(grad))
        weight_gradient_by_sliding(groups_last(out).select(0), x, grad, axes)
    elif prefers_winograd(out, axes, x.shape[1]):
        weight_gradient_by_winograd(out, x, grad, axes)
    elif _prefers_planar_gemm(grad, x, out):
        weight_gradient_by_planar_gemm(out, x, grad, axes, precision)
    else:
        _weight_gradient_by_gemm(out, x, grad, windows, precision)


def _weight_gradient_by_gemm(
    out: Array, x: Array, grad: Array, windows: Sequence[Window], precision: str
) -> None:
    rank, is_depthwise = len(windows), _is_depthwise(out)
    axes = [window.axis(size) for window, size in zip(windows, grad.shape[2:-1], strict=True)]
    padding = [padding_for([axis], size) for axis, size in zip(axes, x.shape[2:-1], strict=True)]
    if is_depthwise or not (all(window.is_point for window in windows) and _has_aligned_planes(x)):
        x = _pack(x, padding, is_depthwise)
    if is_depthwise or not _has_aligned_planes(grad):
        grad = _pack(grad, (), is_depthwise)

    # The product has the innermost dimension of the packed `x`, and its padded channels.
    shape, inner = (out.shape[0], grad.shape[-1], *out.shape[2:-1], x.shape[-1]), 0 if is_depthwise else -1
    sums = out
    if shape != out.shape or not out.movedim(inner, -1).is_contiguous:
        strides = (1, *contiguous_strides((*shape[1:], shape[0]))[:-1]) if is_depthwise else None
        sums = empty(shape, out.dtype, strides)
    implicit_gemm(
        Matrices(sums, 1),
        Matrices(grad, 1 + rank).transpose(),
        Matrices(patches(x, axes, padding), 1 + rank),
        precision,
        may_split=True,
    )
    if sums is not out:
        rearrange(out.movedim(inner, -1), sums.as_strided(out.shape, sums.strides).movedim(inner, -1))


def _is_depthwise(weight: Array) -> bool:
    return weight.shape[0] > 1 and weight.shape[1] == weight.shape[-1] == 1


def _takes_stencils(weight: Array) -> bool:
    return _is_depthwise(weight) and tiles("convolution_layout").get("stencils", False)


def _slides(images: Array, weight: Array, windows: Sequence[Window]) -> bool:
    is_suited = _is_depthwise(weight) and images.strides[0] == 1 and windows[-1].reach <= LONGEST_WINDOW
    return is_suited and windows[-1].stride <= 2 and tiles("convolution_layout").get("slides", False)


def _planar_tiles(out: Array, x: Array, weight: Array) -> PlanarTiles | None:
    return planar_tiles(out, x, weight) if _takes_stencils(weight) else None


def _prefers_planar_gemm(out: Array, x: Array, weight: Array) -> bool:
    row = tiles("convolution_vectors", channels=x.shape[-1], width=out.shape[-2])
    return row["along"] == "pixels"


def _has_aligned_planes(x: Array) -> bool:
    multiple = tiles("convolution_layout").get("plane_multiple", _ALIGNED_PIXELS)
    return x.select(0).movedim(-1, 1).is_contiguous and math.prod(x.shape[2:-1]) % multiple == 0


def _pack(x: Array, padding: Padding, is_depthwise: bool) -> Array:
    if is_depthwise:
        return packed(x.transpose(0, -1), padding).transpose(0, -1)
    return packed(x, padding, tiles("convolution_layout")["channel_multiple"])


def _weight_matrices(weight: Array, is_depthwise: bool) -> Matrices:
    """With a row for each tap and input channel, as `patches` has its columns."""
    if is_depthwise or tiles("convolution_layout")["weights_along"] == "k":
        return Matrices(_pack(weight, (), is_depthwise), 1).transpose()
    return Matrices(packed(weight.movedim(1, -1)), weight.ndim - 2)


def _try_as_matmul(out: Array, x: Array, weight: Array, bias: Array | None, precision: str) -> bool:
    """A convolution with a single tap is a plain product, if the layouts allow."""
    (groups, images, *pixels, inputs), outputs = x.shape, out.shape[-1]
    if groups > 1 or x.shape[:-1] != out.shape[:-1]:
        return False
    matrix, count = weight.view(outputs, inputs), math.prod(pixels)
    if x.is_contiguous and out.is_contiguous:
        rows = images * count
        matmul(out.view(rows, outputs), x.view(rows, inputs), matrix.transpose(), bias, precision=precision)
        return True
    if _has_aligned_planes(x) and _has_aligned_planes(out):
        out, x = (each.movedim(-1, 2).view(images, each.shape[-1], count) for each in (out, x))
        matmul(out, matrix, x, bias and bias.unsqueeze(1), precision=precision)
        return True
    return False
