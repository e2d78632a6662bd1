"""Average pools. Windows are boxes, so they can be averaged one axis at a time."""

from typing import Any

import numpy as np

from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, HALVES
from ...plan.builder import on_cpu
from ...templates.determinism import decline_if_deterministic_on_gpu
from ..resampling.separable import resample
from ..resampling.taps import Taps, index_ranges
from .windows import PoolAxis, adaptive, empty_in, pooled_shape, result_format, sliding

# With channels last, one pass is quicker than two if a window is small and its channels fill vectors.
_MOST_JOINT_TAPS = 9
_FEWEST_JOINT_CHANNELS = 16
_MOST_JOINT_PIXELS = 1 << 16  # The plan keeps a table with a row for each.


def _taps(axis: PoolAxis, counts_padding: bool = False, divisor: int | None = None) -> Taps:
    origins = np.arange(axis.outputs) * axis.step
    starts = origins // axis.denominator - axis.padding
    ends = np.minimum(
        -(-(origins + axis.span) // axis.denominator) - axis.padding, axis.inputs + axis.padding
    )
    indices = index_ranges(np.maximum(starts, 0), np.minimum(ends, axis.inputs))
    counts = (ends - starts)[:, None] if counts_padding else (indices >= 0).sum(1, keepdims=True)
    return Taps(axis.inputs, indices, (indices >= 0) / (divisor or counts))


def _sliding_taps(
    x: Array, rank: int, kernel: list[int], stride: list[int], padding: list[int], ceil_mode: bool,
    counts_padding: bool, divisor: int | None,
) -> list[Taps]:  # fmt: skip
    axes = sliding(x, rank, kernel, stride, padding, [1], ceil_mode)
    require(divisor != 0)
    if rank == 3:
        require(all(axis.inputs >= axis.span for axis in axes) and not (on_cpu() and x.dtype in HALVES))
    divisors = [divisor, *[divisor and 1] * (rank - 1)]
    return [_taps(axis, counts_padding, own) for axis, own in zip(axes, divisors, strict=True)]


def _apply(out: Array, x: Array, axes: list[Taps]) -> Array:
    if len(axes) == 2 and not out.is_contiguous and out.shape[1] >= _FEWEST_JOINT_CHANNELS:
        (down, across), flat = axes, x.try_view((*x.shape[:2], x.shape[2] * x.shape[3]))
        taps, pixels = down.indices.shape[1] * across.indices.shape[1], down.outputs * across.outputs
        if flat and taps <= _MOST_JOINT_TAPS and pixels <= _MOST_JOINT_PIXELS:
            resample(out.view(*out.shape[:2], pixels), flat, [down.outer(across)])
            return out
    return resample(out, x, axes)


def _average(x: Array, axes: list[Taps]) -> Array:
    layout = result_format(x, len(axes), keeps_format=len(axes) == 2)
    return _apply(empty_in(layout, pooled_shape(x, axes), x.dtype), x, axes)


def _gradient(grad: Array, x: Array, axes: list[Taps]) -> Array:
    require((grad.shape, grad.dtype) == (pooled_shape(x, axes), x.dtype))
    layout = result_format(x, len(axes), keeps_format=len(axes) == 2)
    return _apply(empty_in(layout, x.shape, x.dtype), grad, [axis.transposed() for axis in axes])


def _declare(rank: int) -> None:
    @op(f"avg_pool{rank}d", dtypes=FLOATS)
    def avg_pool(x: Array, *options: Any) -> Array:
        return _average(x, _sliding_taps(x, rank, *options))

    @op(f"avg_pool{rank}d_backward", dtypes=FLOATS)
    def avg_pool_backward(grad: Array, x: Array, *options: Any) -> Array:
        if rank == 3:
            decline_if_deterministic_on_gpu()
        return _gradient(grad, x, _sliding_taps(x, rank, *options))

    @op(f"_adaptive_avg_pool{rank}d", dtypes=FLOATS)
    def adaptive_avg_pool(x: Array, size: list[int]) -> Array:
        return _average(x, list(map(_taps, adaptive(x, rank, size))))

    @op(f"_adaptive_avg_pool{rank}d_backward", dtypes=FLOATS)
    def adaptive_avg_pool_backward(grad: Array, x: Array) -> Array:
        decline_if_deterministic_on_gpu()
        return _gradient(grad, x, list(map(_taps, adaptive(x, rank, grad.shape[-rank:]))))


_declare(2)
_declare(3)
