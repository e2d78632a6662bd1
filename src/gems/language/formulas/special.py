"""Special functions in plain Triton, for a CPU and for any vendor that lacks one. Most work in fp64."""

from types import SimpleNamespace

import triton
import triton.language as tl
from triton.language.extra import libdevice

from ...interop.triton_builtins.forwarding import forwarded
from ..polynomials import polynomial
from .portable import copysign

_INFINITY = tl.constexpr(float("inf"))
_HALF_ROOT_PI = tl.constexpr(0.886226925452758)
_INVERSE_ROOT_PI = tl.constexpr(0.5641895835477563)
_ROOT_TWO = tl.constexpr(1.4142135623730951)
_ROOT_TWO_ERROR = tl.constexpr(-9.667293313452913e-17)
# Minimax fits of erfinv(x) / x, from scripts/fit_polynomials.py.
_CENTRE = tl.constexpr((
    1.5014094, 0.24664028, -0.004177668, -0.0012527556, 0.00021857722,
    -4.9434993e-06, -3.5236676e-06, 4.5995776e-07, 2.8190033e-08, -8.237527e-09,
))  # fmt: skip
_TAIL = tl.constexpr((
    2.8329768, 1.0016752, 0.009445346, -0.0076411436, 0.005684721, -0.0035815756,
    0.0014928075, -8.258953e-05, -0.0003164691, 0.00013066601,
))  # fmt: skip


@triton.jit
def erfcx(argument):
    """exp(x²) erfc(x), allowing for the rounding of x²; the asymptotic series where erfc underflows."""
    x = argument.to(tl.float64)
    square = x * x
    direct = libdevice.exp(square) * _erfc(x)
    direct = tl.where(direct < _INFINITY, tl.fma(direct, tl.fma(x, x, -square), direct), direct)
    ratio = 0.5 / square
    series = 1 - 15 * ratio
    for k in tl.static_range(13, 0, -2):
        series = 1 - k * ratio * series
    return tl.where(x > 25, series * _INVERSE_ROOT_PI / x, direct).to(argument.dtype)


@triton.jit
def _invert_erf(p, q, STEPS: tl.constexpr):
    """The y >= 0 with erf(y) = p and erfc(y) = q, by Newton's method.

    It starts from Winitzki's estimate in "A handy approximation for the error function and its inverse"
    (2008), with his a = 0.147, so that 2 / (pi a) = 4.3307. The smaller of p and q is the more accurate, and
    is the one used. The tail is solved in logarithms, where it is nearly a parabola.
    """
    log_q = libdevice.log(q)
    log_gap = log_q + libdevice.log1p(p)
    middle = 4.3307 + 0.5 * log_gap
    y = tl.where(p < 0.01, p * _HALF_ROOT_PI, tl.sqrt(tl.sqrt(middle * middle - log_gap / 0.147) - middle))
    for _ in range(STEPS):
        central = (p - libdevice.erf(y)) * libdevice.exp(y * y)
        scaled = erfcx(y)
        tail = (libdevice.log(scaled) - tl.fma(y, y, log_q)) * scaled
        y += tl.where(p < q, central, tail) * _HALF_ROOT_PI
    return tl.where(q == 0, _INFINITY, y)


@triton.jit
def erfinv(x):
    """In fp32, which random sampling leans on, x times a polynomial in w or in its root.

    The form is that of Giles' "Approximating the erfinv function" (2011).
    """
    if x.dtype == tl.float64:
        result = copysign(_invert_erf(tl.abs(x), 1 - tl.abs(x), 3), x)
    else:
        w = -libdevice.log((1 - x) * (1 + x))
        ratio = tl.where(w < 5, polynomial(w - 2.5, _CENTRE, 10), polynomial(tl.sqrt(w) - 3, _TAIL, 10))
        result = x * tl.where(w == _INFINITY, w, ratio)
    return result


@triton.jit
def _erfcinv(q, STEPS: tl.constexpr):
    return copysign(_invert_erf(tl.abs(1 - q), tl.where(q > 1, 2 - q, q), STEPS), 1 - q)


@triton.jit
def erfcinv(q):
    return _erfcinv(q.to(tl.float64), 3 if q.dtype == tl.float64 else 2).to(q.dtype)


@triton.jit
def normcdfinv(p):
    return (0 - _ROOT_TWO * _erfcinv(2 * p.to(tl.float64), 3 if p.dtype == tl.float64 else 2)).to(p.dtype)


@triton.jit
def normcdf(argument):
    """erfc(-x / √2) / 2. The far tail magnifies the rounding of that quotient, so it is allowed for."""
    half = argument.to(tl.float64) * -0.5
    t = half * _ROOT_TWO
    error = tl.fma(half, tl.full(half.shape, _ROOT_TWO, tl.float64), -t) + half * _ROOT_TWO_ERROR
    value = 0.5 * _erfc(t)
    return tl.where((t > 0.5) & (t < 30), value - value * (2 * t + 0.7 / t) * error, value).to(argument.dtype)


@triton.jit
def _bessel_i(x, ORDER: tl.constexpr):
    """Of x >= 0: the power series up to 20, then the asymptotic one (DLMF 10.25.2 and 10.40.1)."""
    near, far = tl.full(x.shape, 1, tl.float64), tl.full(x.shape, 1, tl.float64)
    for k in range(36, 0, -1):
        near = 1 + near * x * x / (4 * k * (k + ORDER))
    for k in range(26, 0, -1):
        far = 1 + far * ((2 * k - 1) * (2 * k - 1) - 4 * ORDER) / (8 * k * x)
    root = libdevice.exp(0.5 * x)  # The whole power would overflow too soon.
    far = root * (far * _INVERSE_ROOT_PI / tl.sqrt(2 * tl.minimum(x, 1e4))) * root
    return tl.where(x > 20, far, near * x * 0.5 if ORDER else near)


@triton.jit
def cyl_bessel_i0(x):
    return _bessel_i(tl.abs(x).to(tl.float64), 0).to(x.dtype)


@triton.jit
def cyl_bessel_i1(x):
    return copysign(_bessel_i(tl.abs(x).to(tl.float64), 1).to(x.dtype), x)


@triton.jit
def erfc(argument):
    """1 - erf(x) until that cancels, then Laplace's continued fraction (DLMF 7.9.1), summed from its end."""
    x = argument.to(tl.float64)
    far = tl.minimum(tl.maximum(x, 1), 30)
    fraction = far
    for k in range(200, 0, -1):
        fraction = far + 0.5 * k / fraction
    square = far * far
    tail = _INVERSE_ROOT_PI / fraction * (1 - tl.fma(far, far, -square)) * libdevice.exp(-square)
    return tl.where(x > 1, tail, 1 - libdevice.erf(x)).to(argument.dtype)


_erfc = forwarded("erfc", formulas=[SimpleNamespace(erfc=erfc)])
