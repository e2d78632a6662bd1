"""The gamma function's relatives. Series are summed in fp64."""

import math
from fractions import Fraction

import triton
import triton.language as tl

from ...dispatch.pointwise import FLOAT_ONLY, TO_FLOAT, Expression, PromotionRule, pointwise
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import WIDE_FLOATS
from ...plan.builder import on_cpu
from .formulas import INF, NAN, PI, WIDE, anywhere, spread


def _even_bernoulli_numbers(count: int) -> list[Fraction]:
    numbers = [Fraction(1)]
    for n in range(1, 2 * count + 1):
        numbers.append(-sum(math.comb(n + 1, k) * numbers[k] for k in range(n)) / Fraction(n + 1))
    return numbers[2::2]


_TERMS = tl.constexpr(9)
_BERNOULLI = tl.constexpr(tuple(map(float, _even_bernoulli_numbers(_TERMS.value))))  # B2, B4, ...
_ASYMPTOTIC = tl.constexpr(10)  # From here on, series in 1 / x with that many terms reach fp64's precision.


@pointwise("lgamma", TO_FLOAT)
@triton.jit
def lgamma(x):
    return libdevice.lgamma(x)


@pointwise("digamma", TO_FLOAT)
@triton.jit
def digamma(argument):
    """Recurrence up to `_ASYMPTOTIC`, then the asymptotic series (DLMF 5.11.2); reflection below 0."""
    x = argument.to(tl.float64)
    z = tl.where(x < 0, 1 - x, x)
    # The sum of 1 / (z + k), as one fraction.
    above, below = tl.full(z.shape, 1, tl.float64), z
    for k in tl.static_range(1, _ASYMPTOTIC):
        above, below = above * (z + k) + below, below * (z + k)
    steps, z = tl.where(z < _ASYMPTOTIC, above / below, 0), tl.where(z < _ASYMPTOTIC, z + _ASYMPTOTIC, z)
    inverse, series = 1 / z, tl.zeros_like(z)
    for k in tl.static_range(_TERMS, 0, -1):
        series = (series + _BERNOULLI[k - 1] / (2 * k)) * (inverse * inverse)
    value = libdevice.log(z) - 0.5 * inverse - series - steps
    fraction = x - libdevice.rint(x)
    return tl.where(x < 0, tl.where(fraction == 0, NAN, value - PI / libdevice.tan(fraction * PI)), value)


@triton.jit
def _power_sum(s, q, is_wanted):
    """The sum of (q + k)^-s over all k: its first terms, then Euler and Maclaurin's formula for the rest."""
    q = tl.where(is_wanted, q, INF)
    total, left = tl.zeros_like(q), tl.where(is_wanted, libdevice.ceil(_ASYMPTOTIC + 2 - tl.minimum(q, 0)), 0)
    while anywhere(left > 0):
        total += tl.where(left > 0, libdevice.pow(q, -s), 0)
        q, left = tl.where(left > 0, q + 1, q), left - 1
    first = libdevice.pow(q, -s)
    total += libdevice.pow(q, 1 - s) / (s - 1) + 0.5 * first
    term = first * s / (2 * q)
    for k in tl.static_range(1, _TERMS + 1):
        total += tl.where(first == 0, 0, term * _BERNOULLI[k - 1])
        term *= (s + (2 * k - 1)) * (s + 2 * k) / (q * q * ((2 * k + 1) * (2 * k + 2)))
    return total


@pointwise("special_zeta", WIDE)
@triton.jit
def zeta(s, q, active):
    s, q = s.to(tl.float64), q.to(tl.float64)
    is_pole = (s == 1) | (~(s < 1) & (q <= 0) & (q == libdevice.floor(q)))
    is_defined = (s > 1) & (q < INF) & ((q > 0) | ((q < 0) & (s == libdevice.floor(s))))
    return tl.where(is_pole, INF, tl.where(is_defined, _power_sum(s, q, active & is_defined & ~is_pole), NAN))


@triton.jit
def _trigamma(x):
    """As `digamma`, with the series of DLMF 5.15.8."""
    z = tl.where(x < 0.5, 1 - x.to(tl.float64), x.to(tl.float64))
    value = tl.zeros_like(z)
    for _ in tl.static_range(_ASYMPTOTIC):
        value, z = value + 1 / (z * z), z + 1
    inverse, series = 1 / z, tl.zeros_like(z)
    for k in tl.static_range(_TERMS, 0, -1):
        series = (series + _BERNOULLI[k - 1]) * (inverse * inverse)
    value += (1 + 0.5 * inverse + series) * inverse
    sine = libdevice.sin(x * PI)  # As in torch, the rounding of this product hides the poles below 0.
    return tl.where(x < 0.5, PI * PI / (sine * sine) - value, value)


@triton.jit
def _polygamma(x, order, active):
    n = order.to(tl.float64)
    factorial = libdevice.exp(libdevice.lgamma(n + 1)).to(x.dtype)
    return tl.where(n % 2 == 1, factorial, -factorial) * zeta(n + 1, x, active).to(x.dtype)


@pointwise("polygamma.default polygamma.out")
def polygamma(order: int, x: Array) -> Expression:
    require(order >= 0)
    if order < 2:
        return Expression(_trigamma if order else digamma, TO_FLOAT, [x])
    return Expression(_polygamma, TO_FLOAT, [x], [order])


@pointwise("polygamma_.default")
def polygamma_(x: Array, order: int) -> Expression:
    return polygamma(order, x)


@triton.jit
def _gamma_density(a, x):
    """x^a e^-x / gamma(a). For a large a, Stirling's series lets the leading terms cancel exactly."""
    excess, inverse, series = (x - a) / a, 1 / a, tl.zeros_like(a)
    for k in tl.static_range(_TERMS, 0, -1):
        series = series * (inverse * inverse) + _BERNOULLI[k - 1] / (2 * k * (2 * k - 1))
    logarithm = tl.where(excess < -0.5, libdevice.log(x / a), libdevice.log1p(excess))
    large = a * (logarithm - excess) + 0.5 * libdevice.log(a / (2 * PI)) - series * inverse
    return libdevice.exp(tl.where(a < _ASYMPTOTIC, a * libdevice.log(x) - x - libdevice.lgamma(a), large))


@triton.jit
def _gamma_tail(a, x, is_lower, is_open):
    """The lower tail by its power series, or the upper one by its continued fraction, over the density.

    These are DLMF 8.7.1 and 8.9.2. Steed's method turns the fraction into a sum too, so one loop serves both.
    """
    ratio = 1 / tl.where(is_lower, a, x + 1 - a)
    term, total, k = ratio, ratio, tl.full((), 1, tl.float64)
    while anywhere(is_open):
        denominator, numerator = x + 1 - a + 2 * k, k * (a - k)
        following = 1 / (denominator + numerator * ratio)
        term *= tl.where(is_lower, x / (a + k), -numerator * ratio * following)
        total += tl.where(is_open, term, 0)
        is_open &= tl.abs(term) > tl.abs(total) * 1e-17
        ratio, k = following, k + 1
    return total


@triton.jit
def _incomplete_gamma(a, x, IS_UPPER: tl.constexpr, active):
    a, x = spread(a.to(tl.float64), active), spread(x.to(tl.float64), active)
    is_ordinary = (a > 0) & (a < INF) & (x > 0) & (x < INF)
    is_lower, is_huge = x < a + 1, a > 1e8
    tail = _gamma_tail(a, x, is_lower, is_ordinary & ~is_huge) * _gamma_density(a, x)
    # For a huge `a` the series would take too long. The cube root of a gamma variable is then as good as
    # normal (Wilson and Hilferty, "The distribution of chi-square", 1931).
    deviation = (libdevice.expm1(libdevice.log1p((x - a) / a) / 3) + 1 / (9 * a)) * libdevice.sqrt(4.5 * a)
    tail = tl.where(is_huge, 0.5 * libdevice.erfc(tl.where(is_lower, -deviation, deviation)), tail)
    tail = tl.where(is_ordinary, tail, 0)
    # At the edges torch gives 0 or 1, even if the other operand is NaN.
    is_none, is_all = ((x == 0) | (a == INF)) & (a != 0), ((a == 0) & (x > 0)) | (x == INF)
    is_lower = tl.where(is_ordinary, is_lower, is_none)
    is_defined = ~(a < 0) & ~(x < 0) & (is_ordinary | (is_none != is_all))
    return tl.where(is_defined, tl.where(is_lower == IS_UPPER, 1 - tail, tail), NAN)


def _regularised(a: Array, x: Array, is_upper: bool) -> Expression:
    return Expression(
        _incomplete_gamma, FLOAT_ONLY if on_cpu() else PromotionRule(WIDE_FLOATS), [a, x], [is_upper]
    )


@pointwise("igamma", FLOAT_ONLY)
def igamma(a: Array, x: Array) -> Expression:
    return _regularised(a, x, is_upper=False)


@pointwise("igammac", FLOAT_ONLY)
def igammac(a: Array, x: Array) -> Expression:
    return _regularised(a, x, is_upper=True)
