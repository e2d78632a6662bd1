"""Bessel functions. Series are summed in fp64."""

import math

import triton
import triton.language as tl

from ...dispatch.pointwise import TO_FLOAT, pointwise
from ...language import libdevice
from .formulas import INF, NAN, PI, WIDE

_EULER = tl.constexpr(0.5772156649015329)
# The trapezoid rule converges geometrically on a smooth integrand that decays as exp(-s²). The last node is
# at s = 6, where that is below fp64's precision.
_STEP = tl.constexpr(0.3)
_NODES = tl.constexpr(21)
_WEIGHTS = tl.constexpr(
    tuple(math.exp(-((k * _STEP.value) ** 2)) * (2 if k else 1) for k in range(_NODES.value))
)


@triton.jit
def _if_finite(x, value):
    """At infinity C gives the limit, and torch NaN."""
    return tl.where(tl.abs(x) == INF, NAN, value)


@pointwise("special_bessel_j0", WIDE)
@triton.jit
def j0(x):
    return _if_finite(x, libdevice.j0(x))


@pointwise("special_bessel_j1", WIDE)
@triton.jit
def j1(x):
    return _if_finite(x, libdevice.j1(x))


@pointwise("special_bessel_y0", WIDE)
@triton.jit
def y0(x):
    return _if_finite(x, libdevice.y0(x))


@pointwise("special_bessel_y1", WIDE)
@triton.jit
def y1(x):
    return _if_finite(x, libdevice.y1(x))


@pointwise("special_spherical_bessel_j0", WIDE)
@triton.jit
def spherical_j0(x):
    return tl.where(x == 0, 1, tl.where(tl.abs(x) == INF, 0, libdevice.sin(x) / x))


@triton.jit
def _scaled_i(argument, ORDER: tl.constexpr):
    """e^-|x| I(x): the power series up to 20, then the asymptotic one (DLMF 10.25.2 and 10.40.1).

    fp32 needs fewer terms of each.
    """
    x = tl.abs(argument).to(tl.float64)
    near, far = tl.full(x.shape, 1, tl.float64), tl.full(x.shape, 1, tl.float64)
    square, inverse = x * x, 1 / x
    for k in tl.static_range(36 if argument.dtype == tl.float64 else 26, 0, -1):
        near = libdevice.fma(near, square * (0.25 / (k * (k + ORDER))), 1.0)
    for k in tl.static_range(26 if argument.dtype == tl.float64 else 7, 0, -1):
        far = libdevice.fma(far, inverse * (((2 * k - 1) * (2 * k - 1) - 4 * ORDER) / (8 * k)), 1.0)
    near *= libdevice.exp(-x) * (0.5 * x if ORDER else 1)
    value = tl.where(x > 20, far * libdevice.sqrt(inverse * (0.5 / PI)), near).to(argument.dtype)
    return libdevice.copysign(value, argument) if ORDER else value


@pointwise("special_i0e", TO_FLOAT)
@triton.jit
def i0e(x):
    return _scaled_i(x, 0)


@pointwise("special_i1e", TO_FLOAT)
@triton.jit
def i1e(x):
    return _scaled_i(x, 1)


@pointwise("special_modified_bessel_i0", WIDE)
@pointwise("i0", TO_FLOAT)
@triton.jit
def i0(x):
    """As in torch, it is infinite as soon as the exponential is."""
    return libdevice.exp(tl.abs(x)) * i0e(x)


@pointwise("special_modified_bessel_i1", WIDE)
@pointwise("special_i1", TO_FLOAT)
@triton.jit
def i1(x):
    return libdevice.exp(tl.abs(x)) * i1e(x)


@triton.jit
def _k_by_series(x, ORDER: tl.constexpr):
    """The power series of K (DLMF 10.31.1), for x up to 2."""
    logarithm = libdevice.log(x) + (_EULER - 0.6931471805599453)
    term, total = tl.full(x.shape, 1, tl.float64), tl.zeros_like(x)
    for k in tl.static_range(1, 14):
        total += term * (logarithm - 0.5 * ORDER / k)
        term, logarithm = term * x * x * (0.25 / (k * (k + ORDER))), logarithm - 1 / k
    return 1 / x + 0.5 * x * total if ORDER else -total


@triton.jit
def _scaled_k_by_integral(x, ORDER: tl.constexpr):
    """e^x K(x) is the integral of exp(-s²) (1 + s²/x)^ORDER / √(2x + s²): by the trapezoid rule."""
    total, inverse = tl.zeros_like(x), 1 / x
    for k in tl.static_range(_NODES):
        ratio = inverse * (k * _STEP * k * _STEP)
        total += _WEIGHTS[k] * (1 + ORDER * ratio) / libdevice.sqrt(2 + ratio)
    return total * _STEP * libdevice.sqrt(inverse)


@triton.jit
def _k(argument, ORDER: tl.constexpr, IS_SCALED: tl.constexpr):
    x = argument.to(tl.float64)
    near, far = _k_by_series(x, ORDER), _scaled_k_by_integral(x, ORDER)
    if IS_SCALED:
        near *= libdevice.exp(x)
    else:
        far *= libdevice.exp(-x)
    return tl.where(x > 2, far, tl.where(x > 0, near, tl.where(x == 0, INF, NAN)))


@pointwise("special_modified_bessel_k0", WIDE)
@triton.jit
def k0(x):
    return _k(x, 0, False)


@pointwise("special_modified_bessel_k1", WIDE)
@triton.jit
def k1(x):
    return _k(x, 1, False)


@pointwise("special_scaled_modified_bessel_k0", WIDE)
@triton.jit
def k0e(x):
    return _k(x, 0, True)


@pointwise("special_scaled_modified_bessel_k1", WIDE)
@triton.jit
def k1e(x):
    return _k(x, 1, True)
