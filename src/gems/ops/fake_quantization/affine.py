"""`(clamp(round(x / scale) + zero_point, low, high) - zero_point) * scale`, and where the clamp was idle.

Each step has torch's order and precision, since those decide which way a value near a tie goes. A value
beyond int64 saturates, as it does in torch except per channel on a CPU, where the conversion is undefined.
"""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...meta.shapes import with_size
from ...plan.builder import on_cpu
from ...plan.number import Number
from ...templates.checking import require_of_all
from ...templates.copying import empty_like
from ...templates.elementwise import elementwise
from ...templates.operands import As

Masked = tuple[Array, Array]


@triton.jit
def inverse_of(scale):
    return libdevice.div_rn(tl.full(scale.shape, 1, tl.float32), scale)


@triton.jit
def level_of(x, scale, zero_point, SHIFTS_FIRST: tl.constexpr):
    """The nearest integer, before clamping."""
    inverse, shift = inverse_of(scale).to(x.dtype), zero_point.to(x.dtype)
    if SHIFTS_FIRST:
        level = libdevice.rint(libdevice.fma(x, inverse, shift)) + 0.0  # An integer has no -0.
    else:
        level = libdevice.rint(x * inverse) + shift
    return level


@triton.jit
def clamped(level, low, high):
    """NaN becomes `low`."""
    return tl.where(level > high, high, tl.where(level >= low, level, low))


@triton.jit
def is_in_range(level, low, high):
    return (level >= low) & (level <= high)


@triton.jit
def _fake_quantize(x, scale, zero_point, low, high, PRODUCT: tl.constexpr):
    level = level_of(x, scale, zero_point, zero_point.dtype.is_floating())
    steps = clamped(level, low, high).to(tl.float64 if x.dtype == tl.float64 else PRODUCT) - zero_point
    return steps.to(PRODUCT) * scale, is_in_range(level, low, high)


@triton.jit
def _fake_quantize_if(x, scale, zero_point, low, high, enabled):
    value, is_unclamped = _fake_quantize(x, scale, zero_point, low, high, tl.float32)
    return tl.where(enabled != 0, value, x), is_unclamped | (enabled == 0)


def _empty_results(x: Array) -> Masked:
    return empty_like(x), empty_like(x, torch.bool)


def quantize_tensor(
    x: Array, scale: Array | Number, zero_point: Array | Number, low: int, high: int
) -> Masked:
    require(low <= high)
    results, parameters = _empty_results(x), (As(scale, torch.float32), As(zero_point, torch.int32))
    elementwise(_fake_quantize, results, x, *parameters, low, high, torch.float32)
    return results


@op("fake_quantize_per_tensor_affine_cachemask", dtypes=FLOATS, dynamic=["scale", "zero_point"])
def per_tensor(x: Array, scale: Number, zero_point: Number, low: int, high: int) -> Masked:
    zero_point.require_within(low, high)
    return quantize_tensor(x, scale, zero_point, low, high)


@op("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", dtypes=FLOATS)
def per_tensor_if(x: Array, scale: Array, zero_point: Array, enabled: Array, low: int, high: int) -> Masked:
    require(low <= high and scale.numel == zero_point.numel == enabled.numel == 1)
    dtypes = scale.dtype, zero_point.dtype, enabled.dtype
    require(on_cpu() or dtypes == (torch.float32, torch.int32, torch.int64))
    results = _empty_results(x)
    parameters = As(scale.view(), torch.float32), As(zero_point.view(), torch.int32)
    elementwise(_fake_quantize_if, results, x, *parameters, low, high, As(enabled.view(), torch.int32))
    return results


def along_channels(x: Array, axis: int, *vectors: Array) -> list[Array]:
    """Vectors with an element for each channel, as views that broadcast to `x`."""
    require(0 <= axis < x.ndim and all(each.shape == (x.shape[axis],) for each in vectors))
    ones, zeros = [1] * x.ndim, [0] * x.ndim
    return [
        each.as_strided(with_size(ones, axis, *each.shape), with_size(zeros, axis, *each.strides))
        for each in vectors
    ]


def quantize_channels(x: Array, scale: Array, zero_point: Array, axis: int, low: int, high: int) -> Masked:
    require(low <= high and zero_point.dtype in (torch.int32, torch.float32, torch.float16))
    require(scale.dtype == torch.float32, "scales that are not fp32")
    require(scale.numel, "empty tensor")
    # On a CPU torch's last product is in fp64. With a whole zero point, fp32 rounds to the same.
    is_wide = on_cpu() and (x.dtype == torch.float64 or zero_point.dtype in FLOATS)
    results, parameters = _empty_results(x), along_channels(x, axis, scale, zero_point)
    product = torch.float64 if is_wide else torch.float32
    elementwise(_fake_quantize, results, x, *parameters, low, high, product)
    return results


@op("fake_quantize_per_channel_affine_cachemask", dtypes=FLOATS)
def per_channel(x: Array, scale: Array, zero_point: Array, axis: int, low: int, high: int) -> Masked:
    results = quantize_channels(x, scale, zero_point, axis, low, high)
    if zero_point.dtype not in FLOATS:
        require_of_all(is_in_range, zero_point, low, high)
    return results
