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
from .col2im import should_spread, spread
from .implicit_gemm import contract
from .matrices import Matrices
from .packing import Margins, packed, rearrange
from .walks import Window, margins_for, patches, picked

# Planes of a multiple of this many pixels can be read where they are, in aligned vectors.
_ALIGNED_PIXELS = 16


def convolve(
    out: Array, x: Array, weight: Array, bias: Array | None, windows: Sequence[Window], transposed: bool,
    precision: str,
) -> None:  # fmt: skip
    if all(window.is_point for window in windows) and _mix_channels(out, x, weight, bias, precision):
        return
    is_planar = out.shape[-1] > 1 and out.strides[-1] > 1
    if transposed and should_spread(weight, windows):
        spread(out, x, weight, bias, windows, precision)
    elif transposed and is_planar and any(min(window.stride, window.size) > 1 for window in windows):
        # Phases interleave in a plane, so that their stores would be scattered.
        staging = empty(out.shape, out.dtype)
        _walk(staging, x, weight, bias, windows, transposed, precision)
        copy(out, staging)
    else:
        _walk(out, x, weight, bias, windows, transposed, precision)


def _walk(
    out: Array, x: Array, weight: Array, bias: Array | None, windows: Sequence[Window], transposed: bool,
    precision: str,
) -> None:  # fmt: skip
    rank, is_depthwise = len(windows), _is_depthwise(weight)
    axes = [
        window.transposed_walks(size) if transposed else [window.walk(size)]
        for window, size in zip(windows, out.shape[2:-1], strict=True)
    ]
    if tuple(sum(len(walk.outputs) for walk in walks) for walks in axes) != out.shape[2:-1]:
        copy(out, bias.view(out.shape[0], *[1] * (rank + 1), out.shape[-1])) if bias else fill(out, 0)
    if not all(axes):
        return
    margins = [margins_for(walks, size) for walks, size in zip(axes, x.shape[2:-1], strict=True)]
    x = _pack(x, margins, is_depthwise)
    for walks in itertools.product(*axes):
        contract(
            Matrices(picked(out, [walk.outputs for walk in walks]), 1 + rank),
            Matrices(patches(x, walks, margins), 1 + rank),
            _weight_matrices(picked(weight, [walk.taps for walk in walks]), is_depthwise),
            precision,
            bias,
        )


def weight_gradient(out: Array, x: Array, grad: Array, windows: Sequence[Window], precision: str) -> None:
    rank, is_depthwise = len(windows), _is_depthwise(out)
    walks = [window.walk(size) for window, size in zip(windows, grad.shape[2:-1], strict=True)]
    margins = [margins_for([walk], size) for walk, size in zip(walks, x.shape[2:-1], strict=True)]
    if is_depthwise or not (all(window.is_point for window in windows) and _has_aligned_planes(x)):
        x = _pack(x, margins, is_depthwise)
    if is_depthwise or not _has_aligned_planes(grad):
        grad = _pack(grad, (), is_depthwise)

    # Sums are stored with their innermost dimension as in `x`, and with its added channels.
    shape, inner = (out.shape[0], grad.shape[-1], *out.shape[2:-1], x.shape[-1]), 0 if is_depthwise else -1
    sums = out
    if shape != out.shape or not out.movedim(inner, -1).is_contiguous:
        strides = (1, *contiguous_strides((*shape[1:], shape[0]))[:-1]) if is_depthwise else None
        sums = empty(shape, out.dtype, strides)
    contract(
        Matrices(sums, 1),
        Matrices(grad, 1 + rank).transpose(),
        Matrices(patches(x, walks, margins), 1 + rank),
        precision,
        may_split=True,
    )
    if sums is not out:
        rearrange(out.movedim(inner, -1), sums.as_strided(out.shape, sums.strides).movedim(inner, -1))


def _is_depthwise(weight: Array) -> bool:
    return weight.shape[0] > 1 and weight.shape[1] == weight.shape[-1] == 1


def _has_aligned_planes(x: Array) -> bool:
    return x.select(0).movedim(-1, 1).is_contiguous and math.prod(x.shape[2:-1]) % _ALIGNED_PIXELS == 0


def _pack(x: Array, margins: Margins, is_depthwise: bool) -> Array:
    if is_depthwise:
        return packed(x.transpose(0, -1), margins).transpose(0, -1)
    return packed(x, margins, tiles("convolution_layout")["channel_multiple"])


def _weight_matrices(weight: Array, is_depthwise: bool) -> Matrices:
    """With a row for each tap and input channel, as `patches` has its columns."""
    if is_depthwise or tiles("convolution_layout")["weights_along"] == "k":
        return Matrices(_pack(weight, (), is_depthwise), 1).transpose()
    return Matrices(packed(weight.movedim(1, -1)), weight.ndim - 2)


def _mix_channels(out: Array, x: Array, weight: Array, bias: Array | None, precision: str) -> bool:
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
