"""Special functions in plain Triton, for a CPU and for any vendor that lacks one. Most work in fp64."""

from types import SimpleNamespace

import triton
import triton.language as tl
from triton.language.extra import libdevice

from ...interop.triton_builtins.forwarding import forwarded
from .portable import copysign

_INFINITY = tl.constexpr(float("inf"))
_HALF_ROOT_PI = tl.constexpr(0.886226925452758)
_INVERSE_ROOT_PI = tl.constexpr(0.5641895835477563)
_ROOT_TWO = tl.constexpr(1.4142135623730951)
_ROOT_TWO_ERROR = tl.constexpr(-9.667293313452913e-17)
# Least-squares fits of erfinv(x) / x.
_CENTRE = tl.constexpr((
    1.50140936, 0.246640278, -0.00417738847, -0.00125272523, 0.000218345887,
    -4.97306967e-06, -3.46309307e-06, 4.68266974e-07, 2.32648001e-08, -8.94141409e-09,
))  # fmt: skip
_TAIL = tl.constexpr((
    2.83297679, 1.00167509, 0.00944582091, -0.00763948639, 0.00568204898,
    -0.00358626644, 0.0014988167, -7.87926115e-05, -0.000321172333, 0.000130970997,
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
    """The y >= 0 with erf(y) = p and erfc(y) = q, by Newton's method from Winitzki's estimate.

    The smaller of p and q is trusted. The tail is solved in logarithms, where it is nearly a parabola.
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
def _polynomial(x, COEFFICIENTS: tl.constexpr, COUNT: tl.constexpr):
    total = tl.zeros_like(x)
    for k in tl.static_range(COUNT):
        total = total * x + COEFFICIENTS[COUNT - 1 - k]
    return total


@triton.jit
def erfinv(x):
    """In fp32, which random sampling leans on, Giles' form: x times a polynomial in w or in its root."""
    if x.dtype == tl.float64:
        result = copysign(_invert_erf(tl.abs(x), 1 - tl.abs(x), 3), x)
    else:
        w = -libdevice.log((1 - x) * (1 + x))
        ratio = tl.where(w < 5, _polynomial(w - 2.5, _CENTRE, 10), _polynomial(tl.sqrt(w) - 3, _TAIL, 10))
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
    """Of x >= 0: the power series up to 20, then the asymptotic one."""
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
    """1 - erf(x) until that cancels, then Laplace's continued fraction."""
    x = argument.to(tl.float64)
    far = tl.minimum(tl.maximum(x, 1), 30)
    fraction = far
    for k in range(200, 0, -1):
        fraction = far + 0.5 * k / fraction
    square = far * far
    tail = _INVERSE_ROOT_PI / fraction * (1 - tl.fma(far, far, -square)) * libdevice.exp(-square)
    return tl.where(x > 1, tail, 1 - libdevice.erf(x)).to(argument.dtype)


_erfc = forwarded("erfc", formulas=[SimpleNamespace(erfc=erfc)])
