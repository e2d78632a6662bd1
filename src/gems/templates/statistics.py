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
    """Sums of x and x * x lose at most a bit while the mean is within a standard deviation of zero.

    Otherwise a second pass sums the deviations from that mean, which also corrects the mean's rounding.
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
    """The moments of two groups together, by the pairwise update of Chan, Golub and LeVeque (1979)."""
    total, gap = count + other_count, other_mean - mean
    share = tl.where(count == 0, 1, other_count / total)
    return total, mean + gap * share, squares + other_squares + gap * (count * share) * gap


def moments(dtype: torch.dtype, finish: JITFunction | None, prepare: JITFunction | None = None) -> Reduction:
    """Its fields are the count, the mean and the sum of squared deviations."""
    return Reduction(_merge_moments, [0, 0, 0], [dtype] * 3, prepare, finish, _moments_of_tile)


@triton.jit
def _moments_and_non_finite_of_tile(x, active, count, AXIS: tl.constexpr):
    count, mean, squares = _moments_of_tile(x, active, count, AXIS)
    non_finite = tl.zeros_like(mean)
    if tl.max((mean != mean).to(tl.int32)) == 1:
        non_finite = tl.sum(tl.where(active & ~(tl.abs(x) < float("inf")), x, 0), AXIS)
    return count, mean, squares, non_finite


@triton.jit
def _merge_moments_and_non_finite(
    count, mean, squares, non_finite, other_count, other_mean, other_squares, other_non_finite
):
    count, mean, squares = _merge_moments(count, mean, squares, other_count, other_mean, other_squares)
    return count, mean, squares, non_finite + other_non_finite


def moments_and_non_finite(dtype: torch.dtype, finish: JITFunction) -> Reduction:
    """`moments`, whose mean is NaN beside an infinity, and the sum of the elements that are not finite."""
    return Reduction(
        _merge_moments_and_non_finite,
        [0] * 4,
        [dtype] * 4,
        finish=finish,
        fold=_moments_and_non_finite_of_tile,
    )


@triton.jit
def _exponentials_of_tile(x, active, count, AXIS: tl.constexpr):
    LARGEST: tl.constexpr = 1.7976931348623157e308 if x.dtype == tl.float64 else 3.4028234663852886e38
    largest = tl.full((), LARGEST, x.dtype)
    row_max = tl.minimum(tl.maximum(tl.max(tl.where(active, x, -largest), AXIS), -largest), largest)
    return row_max, tl.sum(tl.where(active, tl.exp(x - tl.expand_dims(row_max, AXIS)), 0), AXIS)


@triton.jit
def _merge_exponentials(row_max, total, other_max, other_total):
    new_max = tl.maximum(row_max, other_max)
    return new_max, total * tl.exp(row_max - new_max) + other_total * tl.exp(other_max - new_max)


def exponentials(dtype: torch.dtype, finish: JITFunction, prepare: JITFunction | None = None) -> Reduction:
    """Its fields are the row's maximum and the sum of `exp(x - maximum)`.

    The maximum is kept finite, so the sum is 0 for a row of -inf, and infinite for one that holds inf.

    Totals are merged as in Milakov and Gimelshein's "Online normalizer calculation for softmax" (2018).
    """
    identity = [limits(dtype)[0], 0]
    return Reduction(_merge_exponentials, identity, [dtype] * 2, prepare, finish, _exponentials_of_tile)
