"""Special functions in plain Triton, for a CPU and for any vendor that lacks one. All are computed in fp64."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from .forwarding import forwarded
from .portable import copysign

_INFINITY = tl.constexpr(float("inf"))
_HALF_ROOT_PI = tl.constexpr(0.886226925452758)
_INVERSE_ROOT_PI = tl.constexpr(0.5641895835477563)
_PI = tl.constexpr(3.141592653589793)
_ROOT_TWO_PI = tl.constexpr(2.5066282746310007)

_erfc, _rint = forwarded("erfc"), forwarded("rint")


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

    The smaller of p and q is the one trusted. The tail is solved in logarithms, where it is nearly a parabola.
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
def erfinv(argument):
    x = argument.to(tl.float64)
    y = _invert_erf(tl.abs(x), 1 - tl.abs(x), 3 if argument.dtype == tl.float64 else 2)
    return copysign(y, x).to(argument.dtype)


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


@triton.jit
def sinpi(argument):
    x = argument.to(tl.float64)
    turn = x - 2 * _rint(x * 0.5)
    folded = tl.where(tl.abs(turn) > 0.5, 1 - tl.abs(turn), tl.abs(turn))
    return copysign(libdevice.sin(folded * _PI), tl.where(folded == 0, x, turn)).to(argument.dtype)


@triton.jit
def _stirling(z):
    """log(gamma(z)) less its leading terms, for z >= 12."""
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
    negative = _PI / (sine * rest * tl.where(size < 12, 1, size)) / root
    result = tl.where(x >= 0, positive, tl.where(sine == 0, float("nan"), negative))
    return result.to(argument.dtype)


@triton.jit
def lgamma(argument):
    """Near the zeros, 1 and 2 among them, only its absolute error is small."""
    x = argument.to(tl.float64)
    size = tl.abs(x)
    logarithm = libdevice.log(size)
    large = (size - 0.5) * (logarithm - 1) + 0.4189385332046727 + _stirling(size)
    reflected = libdevice.log(_PI / tl.abs(size * sinpi(x))) - large
    small = tl.where(size < 1e-20, -logarithm, libdevice.log(tl.abs(tgamma(x))))
    result = tl.where(size < 12, tl.where((x == 1) | (x == 2), 0, small), tl.where(x > 0, large, reflected))
    is_pole = (size == _INFINITY) | ((x <= 0) & (x == tl.floor(x)))
    return tl.where(is_pole, _INFINITY, result).to(argument.dtype)
