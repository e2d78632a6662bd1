"""A transposed convolution by col2im: multiply each pixel by all taps, then sum the products that overlap."""

import math
from collections.abc import Sequence

import numpy as np
import triton

from ...meta.array import Array
from ...meta.dtypes import opmath
from ...plan.builder import empty
from ...templates.elementwise import elementwise
from ..resampling.separable import resample
from ..resampling.taps import Taps
from .axes import Window
from .implicit_gemm import implicit_gemm
from .matrices import Matrices

_FEW_CHANNELS = 8
_MOST_PHASES = 16
_MOST_GROWTH = 4  # How many times larger than the input, or the output, the array of products may be.


def prefers_col2im(weight: Array, windows: Sequence[Window]) -> bool:
    """Where an implicit GEMM would leave its tiles mostly empty, or take a launch for each of many phases."""
    outputs, inputs, taps = weight.shape[1], weight.shape[-1], math.prod(weight.shape[2:-1])
    phases = math.prod(min(window.stride, window.size) for window in windows)
    is_narrow = outputs <= _FEW_CHANNELS <= inputs and outputs * taps <= _MOST_GROWTH * inputs
    return is_narrow or (phases > _MOST_PHASES and taps <= _MOST_GROWTH * phases)


def convolve_by_col2im(
    out: Array, x: Array, weight: Array, bias: Array | None, windows: Sequence[Window], precision: str
) -> None:
    """The arguments are as for `convolve`."""
    rank, acc_dtype, out = len(windows), opmath(x.dtype), out.movedim(-1, 2)
    pairs = list(zip(weight.shape[2:-1], x.shape[2:-1], strict=True))
    products = empty((*out.shape[:3], *(size for pair in pairs for size in pair)), acc_dtype)
    by_tap = products.permute([0, 2, *range(3, products.ndim, 2), 1, *range(4, products.ndim, 2)])
    implicit_gemm(
        Matrices(by_tap, 1 + rank), Matrices(weight, 1 + rank), Matrices(x, 1 + rank).transpose(), precision
    )

    overlaps = list(map(_overlaps, windows, x.shape[2:-1], out.shape[3:]))
    sums = resample(
        empty(out.shape, acc_dtype), products.view(*out.shape[:3], *map(math.prod, pairs)), overlaps
    )
    elementwise(_with_bias, out, sums, bias and bias.view(out.shape[0], 1, out.shape[2], *[1] * rank))


def _overlaps(window: Window, inputs: int, outputs: int) -> Taps:
    """The products, by tap and then by input, that land on each output."""
    taps = np.arange(window.size)[:, None] * window.dilation
    targets = (taps + np.arange(inputs) * window.stride - window.padding).reshape(-1, 1)
    return Taps(outputs, np.where((targets >= 0) & (targets < outputs), targets, -1)).transposed()


@triton.jit
def _with_bias(total, bias):
    if bias is not None:
        total += bias
    return total
