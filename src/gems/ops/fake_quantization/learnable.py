"""Fake quantisation whose scale and zero point get gradients (LSQ+, Bhalgat et al., 2020)."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...dispatch.registry import op
from ...language import libdevice
from ...language.combiners import plus
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...plan.builder import empty, on_cpu
from ...templates.copying import empty_like
from ...templates.elementwise import elementwise
from ...templates.operands import As
from ...templates.reduction import Reduction, reduce, reduced_dims, reduced_shape
from .affine import (
    along_channels,
    clamped,
    inverse_of,
    is_in_range,
    level_of,
    quantize_channels,
    quantize_tensor,
)

Gradients = tuple[Array, Array, Array]

_FP32 = frozenset({torch.float32})


@triton.jit
def _nearest_level(zero_point, low, high):
    return clamped(libdevice.rint(zero_point), low, high)


@triton.jit
def _truncated_level(zero_point, low, high):
    """What torch's backward pass for a whole tensor takes instead. Below 0 it is often one higher."""
    return libdevice.trunc(clamped(zero_point + 0.5, low, high))


def _whole(rounding: JITFunction, zero_point: Array, low: int, high: int) -> Array:
    require(zero_point.dtype in FLOATS, "zero points that are no floats")
    out = empty(zero_point.shape, torch.int32)
    elementwise(rounding, out, As(zero_point, torch.float32), low, high)
    return out


def _first(parameter: Array) -> Array:
    require(parameter.ndim and parameter.shape[0] and parameter.numel == parameter.shape[0])
    return parameter.select(0).view()


@op("_fake_quantize_learnable_per_tensor_affine", dtypes=FLOATS)
def per_tensor(x: Array, scale: Array, zero_point: Array, low: int, high: int, grad_factor: float) -> Array:
    whole = _whole(_nearest_level, _first(zero_point), low, high)
    return quantize_tensor(x, _first(scale), whole, low, high)[0]


@op("_fake_quantize_learnable_per_channel_affine", dtypes=FLOATS)
def per_channel(
    x: Array, scale: Array, zero_point: Array, axis: int, low: int, high: int, grad_factor: float
) -> Array:
    return quantize_channels(x, scale, _whole(_nearest_level, zero_point, low, high), axis, low, high)[0]


@triton.jit
def _input_gradient(x, grad, scale, zero_point, low, high, SHIFTS_FIRST: tl.constexpr):
    return grad * is_in_range(level_of(x, scale, zero_point, SHIFTS_FIRST), low, high).to(tl.float32)


@triton.jit
def _parameter_gradients(x, grad, scale, zero_point, low, high, SHIFTS_FIRST: tl.constexpr, factor):
    level = level_of(x, scale, zero_point, SHIFTS_FIRST)
    steps, is_unclamped = clamped(level, low, high) - zero_point, is_in_range(level, low, high)
    of_scale = tl.where(is_unclamped, grad * (steps * scale - x) * inverse_of(scale), grad * steps)
    return of_scale * factor, tl.where(is_unclamped, 0, -grad * scale * factor)


def _gradients(
    grad: Array, x: Array, scale: Array, zero_point: Array, low: int, high: int, factor: float,
    dims: Sequence[int], shape: Sequence[int],
) -> Gradients:  # fmt: skip
    """Those of the parameters are summed over `dims`, and have this shape."""
    require(low <= 0 <= high and grad.shape == x.shape)
    require(x.numel, "empty tensor")  # torch returns the inputs themselves.
    operands = x, grad, scale, zero_point, low, high, on_cpu()
    grad_x, totals = empty_like(x), [empty(shape, torch.float32) for _ in range(2)]
    elementwise(_input_gradient, grad_x, *operands)
    reduction = Reduction(plus, [0, 0], [torch.float32] * 2, _parameter_gradients)
    reduce(reduction, totals, [*operands, float(factor)], dims)
    return grad_x, totals[0], totals[1]


@op("_fake_quantize_learnable_per_tensor_affine_backward", dtypes=_FP32)
def per_tensor_backward(
    grad: Array, x: Array, scale: Array, zero_point: Array, low: int, high: int, factor: float
) -> Gradients:
    require(x.dtype == scale.dtype == zero_point.dtype == grad.dtype, "mixed dtypes")
    whole = _whole(_truncated_level, _first(zero_point), low, high)
    return _gradients(grad, x, _first(scale), whole, low, high, factor, range(x.ndim), [1])


@op("_fake_quantize_learnable_per_channel_affine_backward", dtypes=_FP32)
def per_channel_backward(
    grad: Array, x: Array, scale: Array, zero_point: Array, axis: int, low: int, high: int, factor: float
) -> Gradients:
    require(x.dtype == scale.dtype == zero_point.dtype == grad.dtype, "mixed dtypes")
    scale, whole = along_channels(x, axis, scale, _whole(_nearest_level, zero_point, low, high))
    dims = reduced_dims([dim for dim in range(x.ndim) if dim != axis], x.ndim)  # Of a vector, torch sums all.
    return _gradients(grad, x, scale, whole, low, high, factor, dims, reduced_shape(x.shape, dims, False))
