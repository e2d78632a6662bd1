"""Max pools, their gradients, and unpooling."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, NUMERIC, limits
from ...meta.layouts import suggested_format
from ...meta.shapes import Shape, channels_last_order, strides_in_order
from ...plan.builder import empty, on_cpu
from ...plan.launch import tiles
from ...templates.copying import dense_in_order, fill
from ...templates.determinism import decline_if_deterministic, decline_if_deterministic_on_gpu
from ...templates.indexed_view import IndexedView
from ...templates.outputs import laid_out_alike
from ...templates.scattering import scatter
from . import kernels
from .windows import PoolAxis, adaptive, empty_in, pooled_shape, result_format, sliding

# The taps of a 3 x 3 window. Longer loops are not unrolled, since that would slow compiling.
_MOST_UNROLLED = 9


def _order(x: Array, axes: Sequence[PoolAxis], keeps_format: bool, unbatched_model: Array) -> Sequence[int]:
    """The dimensions of the results, from the outermost in memory.

    Only `max_pool3d` keeps channels last without a batch, if `unbatched_model` is dense in that order.
    """
    require(all((axis.inputs + 1) * (axis.denominator + 1) < 2**30 for axis in axes), "too large")
    if keeps_format and x.ndim == 4 and len(axes) == 3:
        # torch takes such strides for those of a batch of two-dimensional images, and may raise.
        is_plain = suggested_format(x) == suggested_format(unbatched_model) == torch.contiguous_format
        require(is_plain, "channels last without a batch")
        if not unbatched_model.is_contiguous and unbatched_model.movedim(0, -1).is_contiguous:
            return (1, 2, 3, 0)
    is_planar = result_format(x, len(axes), keeps_format) == torch.contiguous_format
    return range(x.ndim) if is_planar else channels_last_order(x.ndim)


def _empty_in_order(shape: Shape, dtype: torch.dtype, order: Sequence[int]) -> Array:
    return empty(shape, dtype, strides_in_order(shape, order))


def _pool(x: Array, axes: list[PoolAxis], keeps_format: bool = True) -> tuple[Array, Array]:
    require(x.dtype in FLOATS or on_cpu())
    order, shape = _order(x, axes, keeps_format, unbatched_model=x), pooled_shape(x, axes)
    if x.dtype not in FLOATS and order[-1] != x.ndim - 1:
        # torch then counts pixels in a signed integer of the input's size, and raises if they do not fit.
        require(math.prod(x.shape[-len(axes) :]) < 2 ** (8 * x.dtype.itemsize - 1), "too large")
    out, indices = (_empty_in_order(shape, dtype, order) for dtype in (x.dtype, torch.int64))
    lowest = -math.inf if x.dtype in FLOATS else limits(x.dtype)[0]
    loop_sizes = [axis.max_taps for axis in axes]
    unrolled = math.prod(loop_sizes) if math.prod(loop_sizes) <= _MOST_UNROLLED else 0
    x = dense_in_order(x, order)
    kernels.over_pixels(kernels.max_pool, out, indices, x, axes, loop_sizes, lowest, unrolled)
    return out, indices


def _gradient(
    grad: Array, x: Array, indices: Array, axes: list[PoolAxis], keeps_format: bool = True
) -> Array:
    require(grad.shape == indices.shape == pooled_shape(x, axes))
    require((grad.dtype, indices.dtype) == (x.dtype, torch.int64))
    order = _order(x, axes, keeps_format, unbatched_model=grad if on_cpu() else x)
    out = _empty_in_order(x.shape, x.dtype, order)
    # Scattering is less work, but only where it is done in order does it give the same sums every time.
    if not tiles("scatter_strategy")["at_once"]:
        scatter(_zeroed_view(out, indices, len(axes)), grad, "sum")
        return out
    loop_sizes = [axis.max_windows_per_input for axis in axes]
    operands = dense_in_order(indices, order), dense_in_order(grad, order)
    kernels.over_pixels(kernels.max_pool_gradient, out, *operands, axes, loop_sizes)
    return out


def _zeroed_view(out: Array, indices: Array, rank: int) -> IndexedView:
    """Zeroes `out`, and views the pixels of each of its planes that the indices name."""
    strides = (*out.strides[:-rank], *[0] * rank)
    return IndexedView(fill(out, 0), strides, indices, math.prod(out.shape[-rank:]), out.strides[-1])


def _unpool(x: Array, indices: Array, size: list[int], rank: int) -> Array:
    decline_if_deterministic()
    require(x.ndim in (rank + 1, rank + 2) and len(size) == rank and min(*size, *x.shape[1:]) > 0)
    require((indices.shape, indices.dtype) == (x.shape, torch.int64))
    layout = result_format(x, rank, keeps_format=rank == 2 and on_cpu())
    out = empty_in(layout, (*x.shape[:-rank], *size), x.dtype)
    scatter(_zeroed_view(out, indices, rank).check(), x)
    return out


# In the `out=` forms that are left out here and below, torch changes the strides of `out`.
@op("max_unpool2d", dtypes=FLOATS, out=False)
def max_unpool2d(x: Array, indices: Array, size: list[int]) -> Array:
    return _unpool(x, indices, size, 2)


@op("max_unpool3d", dtypes=FLOATS, out=False)
def max_unpool3d(x: Array, indices: Array, size: list[int], stride: list[int], padding: list[int]) -> Array:
    require(len(stride) == len(padding) == 3 and min(stride) > 0)
    return _unpool(x, indices, size, 3)


@op("max_pool2d_backward", dtypes=FLOATS)
def max_pool2d_backward(grad: Array, x: Array, *options: Any) -> Array:
    """No indices were saved, so the maxima are found again."""
    axes = sliding(x, 2, *options)
    return _gradient(grad, x, _pool(x, axes)[1], axes)


def _declare(rank: int) -> None:
    @op(f"max_pool{rank}d_with_indices", dtypes=NUMERIC, out=rank == 2)
    def max_pool(x: Array, *options: Any) -> tuple[Array, Array]:
        return _pool(x, sliding(x, rank, *options))

    @op(f"max_pool{rank}d_with_indices_backward", dtypes=FLOATS, out=rank == 2 or laid_out_alike)
    def max_pool_backward(grad: Array, x: Array, *options: Any) -> Array:
        if rank == 3:
            decline_if_deterministic_on_gpu()
        return _gradient(grad, x, options[-1], sliding(x, rank, *options[:-1]))

    @op(f"adaptive_max_pool{rank}d", dtypes=FLOATS)
    def adaptive_max_pool(x: Array, size: list[int]) -> tuple[Array, Array]:
        return _pool(x, adaptive(x, rank, size), keeps_format=rank == 2)

    @op(f"adaptive_max_pool{rank}d_backward", dtypes=FLOATS)
    def adaptive_max_pool_backward(grad: Array, x: Array, indices: Array) -> Array:
        decline_if_deterministic_on_gpu()
        return _gradient(grad, x, indices, adaptive(x, rank, grad.shape[-rank:]), keeps_format=rank == 2)


_declare(2)
_declare(3)
