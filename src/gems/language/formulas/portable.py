"""Formulas in plain Triton for the functions that some vendor's libdevice lacks.

They take fp32 or fp64 operands of one type and shape.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

_INFINITY = tl.constexpr(float("inf"))
_PI = tl.constexpr(3.141592653589793)


@triton.jit
def _bits(x):
    return x.to(tl.int64 if x.dtype == tl.float64 else tl.int32, bitcast=True)


@triton.jit
def signbit(x):
    return _bits(x) < 0


@triton.jit
def isnan(x):
    return x != x


@triton.jit
def isinf(x):
    return tl.abs(x) == _INFINITY


@triton.jit
def isfinite(x):
    return tl.abs(x) < _INFINITY


@triton.jit
def copysign(x, y):
    sign = _bits(y) ^ _bits(tl.abs(y))
    return (_bits(tl.abs(x)) | sign).to(x.dtype, bitcast=True)


@triton.jit
def nextafter(x, y):
    step = tl.where((x < y) == (x > 0), 1, -1)
    smallest = (_bits(x) * 0 + 1).to(x.dtype, bitcast=True)
    moved = tl.where(x == 0, copysign(smallest, y), (_bits(x) + step).to(x.dtype, bitcast=True))
    return tl.where(isnan(x) | isnan(y), x + y, tl.where(x == y, y, moved))


@triton.jit
def fma(x, y, z):
    return tl.fma(x, y, z)


@triton.jit
def div_rn(x, y):
    return x / y if x.dtype == tl.float64 else tl.div_rn(x, y)


@triton.jit
def div_rz(x, y):
    """The nearest quotient, one step back if it overshot. Scaling keeps the residual from underflowing."""
    TINY: tl.constexpr = 2.0**-900 if x.dtype == tl.float64 else 2.0**-90
    SCALE: tl.constexpr = 2.0**200 if x.dtype == tl.float64 else 2.0**50
    nearest = div_rn(x, y)
    scale = tl.where(tl.abs(x) < TINY, SCALE, 1.0).to(x.dtype)
    overshot = tl.fma(tl.abs(nearest) * scale, tl.abs(y), tl.abs(x) * scale * -1) > 0
    return (_bits(nearest) - overshot.to(tl.int32)).to(x.dtype, bitcast=True)


@triton.jit
def rint(x):
    whole = tl.floor(tl.abs(x))
    fraction = tl.abs(x) - whole
    is_odd = tl.floor(whole * 0.5) * 2 != whole
    return copysign(whole + ((fraction > 0.5) | ((fraction == 0.5) & is_odd)).to(x.dtype), x)


nearbyint = rint


@triton.jit
def round(x):
    whole = tl.floor(tl.abs(x))
    return copysign(whole + (tl.abs(x) - whole >= 0.5).to(x.dtype), x)


@triton.jit
def _power_of_two(exponent):
    return ((exponent.to(tl.int64) + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def ldexp(x, exponent):
    """Three factors reach any result. The smallest step goes first, so that only the last one rounds."""
    if x.dtype == tl.float64:
        last = tl.minimum(tl.maximum(exponent, -1022), 1023)
        middle = tl.minimum(tl.maximum(exponent - last, -1022), 1023)
        first = tl.minimum(tl.maximum(exponent - last - middle, -1022), 1023)
        result = x * _power_of_two(first) * _power_of_two(middle) * _power_of_two(last)
    else:
        result = (x.to(tl.float64) * _power_of_two(tl.minimum(tl.maximum(exponent, -300), 300))).to(x.dtype)
    return result


@triton.jit
def atan2(y, x):
    is_steep = tl.abs(y) > tl.abs(x)
    ratio = div_rn(tl.abs(tl.where(is_steep, x, y)), tl.abs(tl.where(is_steep, y, x)))
    ratio = tl.where(tl.abs(x) == tl.abs(y), (x != 0).to(x.dtype), ratio)  # 0 / 0 and inf / inf.
    angle = libdevice.atan(ratio)
    steep = tl.where(signbit(x), _PI / 2 + angle, _PI / 2 - angle)
    return copysign(tl.where(is_steep, steep, tl.where(signbit(x), _PI - angle, angle)), y)


@triton.jit
def norm(parts, RECIPROCAL: tl.constexpr):
    """The length of a tuple, or its reciprocal, scaled so that no square overflows or underflows."""
    largest = tl.zeros(parts[0].shape, tl.float64)
    for k in tl.static_range(len(parts)):
        largest = tl.where(tl.abs(parts[k]) > largest, tl.abs(parts[k]), largest)
    exponent = tl.where(largest > 2.0**400, 600, tl.where(largest < 2.0**-400, -600, 0))
    total = tl.zeros_like(largest)
    for k in tl.static_range(len(parts)):
        scaled = parts[k] * _power_of_two(-exponent)
        total = tl.fma(scaled, scaled, total)
    length = tl.where(largest == _INFINITY, largest, tl.sqrt(total))  # Infinity wins over NaN.
    result = _power_of_two(-exponent) / length if RECIPROCAL else length * _power_of_two(exponent)
    return result.to(parts[0].dtype)


@triton.jit
def hypot(x, y):
    return norm((x, y), False)


@triton.jit
def exp10(x):
    return libdevice.pow(tl.zeros_like(x) + 10, x)


@triton.jit
def cbrt(x):
    """A power, corrected by one Newton step for the rounding of 1/3."""
    size = tl.abs(x).to(tl.float64)
    root = libdevice.pow(size, tl.full(size.shape, 1 / 3, tl.float64))
    root += (size / (root * root) - root) / 3
    return tl.where(isfinite(x) & (x != 0), copysign(root.to(x.dtype), x), x)
