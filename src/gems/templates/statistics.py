"""The two statistics that several families of ops share: moments, and sums of exponentials."""

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..meta.dtypes import limits
from .reduction import Reduction


@triton.jit
def _moments_around_zero(x, active, count, AXIS: tl.constexpr):
    total, squares = tl.sum(tl.where(active, x, 0), AXIS), tl.sum(tl.where(active, x * x, 0), AXIS)
    mean = total / count
    return mean, squares - mean * total


@triton.jit
def _moments_of_tile(x, active, count, AXIS: tl.constexpr):
    """One pass, which loses at most a bit while the mean is within a standard deviation of zero.

    Otherwise a second goes round that mean, and makes up for its rounding.
    """
    count = count.to(x.dtype)
    mean, squares = _moments_around_zero(x, active, count, AXIS)
    is_centred = (mean * mean * count <= squares) & (squares < float("inf"))
    if tl.min(is_centred.to(tl.int32)) == 0:
        shift, recentred = _moments_around_zero(x - tl.expand_dims(mean, AXIS), active, count, AXIS)
        mean = tl.where(is_centred, mean, mean + shift)
        squares = tl.where(is_centred, squares, tl.where(recentred < 0, 0, recentred))
    return tl.broadcast_to(count, mean.shape), mean, squares


@triton.jit
def _merge_moments(count, mean, squares, other_count, other_mean, other_squares):
    """Chan's formula."""
    total, gap = count + other_count, other_mean - mean
    share = tl.where(count == 0, 1, other_count / total)
    return total, mean + gap * share, squares + other_squares + gap * (count * share) * gap


def moments(dtype: torch.dtype, finish: JITFunction | None, prepare: JITFunction | None = None) -> Reduction:
    """Its fields are the count, the mean and the sum of squared deviations."""
    return Reduction(_merge_moments, [0, 0, 0], [dtype] * 3, prepare, finish, _moments_of_tile)


@triton.jit
def _exponentials_of_tile(x, active, count, AXIS: tl.constexpr):
    MOST: tl.constexpr = 1.7976931348623157e308 if x.dtype == tl.float64 else 3.4028234663852886e38
    most = tl.full((), MOST, x.dtype)
    peak = tl.minimum(tl.maximum(tl.max(tl.where(active, x, -most), AXIS), -most), most)
    return peak, tl.sum(tl.where(active, tl.exp(x - tl.expand_dims(peak, AXIS)), 0), AXIS)


@triton.jit
def _merge_exponentials(peak, total, other_peak, other_total):
    highest = tl.maximum(peak, other_peak)
    return highest, total * tl.exp(peak - highest) + other_total * tl.exp(other_peak - highest)


def exponentials(dtype: torch.dtype, finish: JITFunction, prepare: JITFunction | None = None) -> Reduction:
    """Its fields are the peak and the sum of `exp(x - peak)`.

    The peak is kept finite, so the sum is 0 for a row of -inf, and infinite for one that holds inf.
    """
    identity = [limits(dtype)[0], 0]
    return Reduction(_merge_exponentials, identity, [dtype] * 2, prepare, finish, _exponentials_of_tile)
