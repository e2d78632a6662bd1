"""Continuous distributions."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...language import libdevice
from ...language.blocks import convert
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, limits
from ...meta.shapes import broadcast_shapes
from ...plan.builder import empty, host_call
from ...templates.outputs import never_resized
from ...templates.philox import Generator, normal_noise, sample, uniform_noise


@triton.jit
def _uniform(u, low, high, DTYPE: tl.constexpr):
    value = convert(low + u * (high - low), DTYPE)
    return tl.where(value == convert(high, DTYPE), convert(low, DTYPE), value)  # Rounding can reach `high`.


@op("uniform_", dtypes=FLOATS)
def uniform_(out: Array, low: float, high: float, *, generator: Generator) -> Array:
    least, greatest = limits(out.dtype)
    require(least <= low <= high <= greatest and high - low <= greatest)
    return sample(_uniform, uniform_noise(out.dtype), generator, out, float(low), float(high))


@triton.jit
def _normal(z, mean, std, DTYPE: tl.constexpr):
    return mean + z * std


@op("normal_", dtypes=FLOATS)
def normal_(out: Array, mean: float, std: float, *, generator: Generator) -> Array:
    require(std >= 0)
    return sample(_normal, normal_noise(out.dtype), generator, out, float(mean), float(std))


def _require_not_negative(least: torch.Tensor) -> None:
    """On the host, since torch raises on a GPU too, rather than assert there."""
    require(least.item() >= 0, "invalid value")


@op("normal.Tensor_float", dtypes=FLOATS, out=never_resized)
@op("normal.float_Tensor", "normal.Tensor_Tensor", dtypes=FLOATS)
def normal(mean: Array | float, std: Array | float, *, generator: Generator) -> Array:
    arrays = [each for each in (mean, std) if isinstance(each, Array)]
    require(arrays[-1].dtype in FLOATS)
    if not isinstance(std, Array):
        require(std >= 0)
    elif std.numel:
        host_call(_require_not_negative, call("min.default", std))
    out = empty(broadcast_shapes(*(array.shape for array in arrays)), arrays[0].dtype)
    mean, std = (each if isinstance(each, Array) else float(each) for each in (mean, std))
    return sample(_normal, normal_noise(out.dtype), generator, out, mean, std)


@triton.jit
def _log_normal(z, mean, std, DTYPE: tl.constexpr):
    return libdevice.exp(mean + z * std)


@op("log_normal_", dtypes=FLOATS)
def log_normal_(out: Array, mean: float, std: float, *, generator: Generator) -> Array:
    require(std > 0)
    return sample(_log_normal, normal_noise(out.dtype), generator, out, float(mean), float(std))


@triton.jit
def _exponential(u, scale, unused, DTYPE: tl.constexpr):
    return -libdevice.log(u) * scale


@op("exponential_", dtypes=FLOATS)
def exponential_(out: Array, rate: float, *, generator: Generator) -> Array:
    require(rate > 0)
    return sample(_exponential, uniform_noise(out.dtype), generator, out, 1 / rate)


@triton.jit
def _cauchy(u, median, sigma, DTYPE: tl.constexpr):
    # Kept a step short of the poles, which rounding could cross.
    return median + sigma * libdevice.tan(
        (u - 0.5) * (3.141592653589793 if DTYPE == tl.float64 else 3.1415923)
    )


@op("cauchy_", dtypes=FLOATS)
def cauchy_(out: Array, median: float, sigma: float, *, generator: Generator) -> Array:
    require(sigma > 0)
    return sample(_cauchy, uniform_noise(out.dtype), generator, out, float(median), float(sigma))
