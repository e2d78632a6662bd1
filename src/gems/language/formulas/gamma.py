"""The gamma function in plain Triton, for vendors that lack it. It is computed in fp64."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from .elementary import sinpi

_INFINITY = tl.constexpr(float("inf"))
_PI = tl.constexpr(3.141592653589793)
_ROOT_TWO_PI = tl.constexpr(2.5066282746310007)
_LOG_ROOT_TWO_PI_LESS_HALF = tl.constexpr(0.4189385332046727)


@triton.jit
def _stirling(z):
    """log(gamma(z)) less its leading terms: Stirling's series (DLMF 5.11.1), good to fp64 for z >= 12."""
    r = 1 / (z * z)
    series = 1 / 1188 + r * (-691 / 360360 + r / 156)
    return (1 / 12 + r * (-1 / 360 + r * (1 / 1260 + r * (-1 / 1680 + r * series)))) / z


@triton.jit
def tgamma(argument):
    """Stirling's series, with the recurrence for a small argument and reflection for a negative one."""
    x = argument.to(tl.float64)
    size = tl.abs(x)
    product = tl.full(x.shape, 1, tl.float64)
    for k in tl.static_range(1, 12):
        product *= size + k
    product = tl.where(size < 12, product, 1)
    z = tl.where(size < 12, size + 12, tl.minimum(size, 200))
    root = libdevice.pow(z, 0.5 * z - 0.25)  # Half of the power, which alone would overflow too soon.
    rest = root * libdevice.exp(-z) * libdevice.exp(_stirling(z)) * _ROOT_TWO_PI / product
    sine = sinpi(x)
    positive = root * rest / tl.where(size < 12, x, 1)
    negative = tl.where(size < 12, _PI / (root * rest * sine), _PI / (sine * rest * size) / root)
    result = tl.where(x >= 0, positive, tl.where(sine == 0, float("nan"), negative))
    return result.to(argument.dtype)


@triton.jit
def lgamma(argument):
    """Near the zeros, 1 and 2 among them, only its absolute error is small."""
    x = argument.to(tl.float64)
    size = tl.abs(x)
    logarithm = libdevice.log(size)
    large = (size - 0.5) * (logarithm - 1) + _LOG_ROOT_TWO_PI_LESS_HALF + _stirling(size)
    reflected = libdevice.log(_PI / tl.abs(size * sinpi(x))) - large
    small = tl.where(size < 1e-20, -logarithm, libdevice.log(tl.abs(tgamma(x))))
    result = tl.where(size < 12, tl.where((x == 1) | (x == 2), 0, small), tl.where(x > 0, large, reflected))
    is_pole = (size == _INFINITY) | ((x <= 0) & (x == tl.floor(x)))
    return tl.where(is_pole, _INFINITY, result).to(argument.dtype)
