"""What each approximate function should return: mpmath's value, and scipy's at poles, limits and zeros."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
from scipy import special as sp

from .harness import any_floats, combinations, specials


@dataclass(frozen=True)
class Reference:
    exact: Callable
    limits: Callable  # In fp64; trusted where it or an operand is zero, infinite or NaN.
    low: float = -10  # Most samples lie between these.
    high: float = 10
    arity: int = 1
    floor: float = 0  # Errors count in units of the last place of at least this.


def _erfc(x):
    return mp.erfc(x) if abs(x) < 1e3 else mp.mpf(2 * (x < 0))


def _erfcx(x):
    return mp.erfc(x) * mp.exp(mp.fmul(x, x, exact=True)) if x < 1e12 else 1 / (x * mp.sqrt(mp.pi))


def _erfcinv(q):
    if q > 0.01:
        return mp.erfinv(1 - q)
    start = mp.sqrt(-mp.log(q))
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / q), (start, start - 0.1))


def _norm(arity, power):
    def limits(*parts):
        length = functools.reduce(
            np.hypot, [np.longdouble(np.clip(x, -1, 1) if np.isfinite(x) else x) for x in parts]
        )
        return length**power

    return Reference(lambda *parts: mp.norm(parts) ** power, limits, arity=arity)


def _sinpi(x):
    return np.copysign(0, x) if np.isfinite(x) and x == np.floor(x) else np.sin(np.pi * x)


def _cospi(x):
    return 0.0 if abs(np.fmod(x, 1)) == 0.5 else np.cos(np.pi * np.fmod(x, 2))


def _cbrt(x):
    return mp.sign(x) * mp.cbrt(abs(x))


def _at_infinity(function, positive, negative):
    return lambda x: positive if x == np.inf else negative if x == -np.inf else function(x)


def _bessel(exact, limits, negative):
    return Reference(exact, _at_infinity(limits, 0.0, negative), 0, 30, floor=1)


def _bessel_i(order, limits):
    def exact(x):
        return mp.besseli(order, max(-1000, min(x, 1000)))

    return Reference(
        exact, _at_infinity(lambda x: limits(np.clip(x, -700, 700)), np.inf, (-1) ** order * np.inf), -40, 40
    )


def _gamma(x):
    if x < -200 and x != np.floor(x):  # scipy loses the sign of this zero beyond 2**31.
        return -0.0 if np.floor(x) % 2 else 0.0
    return np.nan if x < 0 and x == np.floor(x) else sp.gamma(x) if x == 0 or not abs(x) < 200 else 1.0


def _lgamma(x):
    return np.inf if np.isinf(x) else sp.gammaln(x) if x == 0 or not abs(x) < 1e-300 else 1.0


REFERENCES = {
    **{name: Reference(getattr(mp, name), getattr(np, name)) for name in "sin cos tan tanh".split()},
    **{
        name: Reference(getattr(mp, name), getattr(np, name), -100, 100)
        for name in "exp expm1 sinh cosh".split()
    },
    **{
        name: Reference(getattr(mp, name), getattr(np, f"arc{name[1:]}"), -1, 1)
        for name in "asin acos atanh".split()
    },
    "atan": Reference(mp.atan, np.arctan),
    "atan2": Reference(mp.atan2, np.arctan2, arity=2),
    "asinh": Reference(mp.asinh, np.arcsinh),
    "acosh": Reference(mp.acosh, np.arccosh, 1, 4),
    "sinpi": Reference(mp.sinpi, _sinpi),
    "cospi": Reference(mp.cospi, _cospi),
    "exp2": Reference(lambda x: 2**x, np.exp2, -160, 160),
    "exp10": Reference(lambda x: 10**x, lambda x: np.power(10.0, x), -50, 50),
    "log": Reference(mp.log, np.log, 0, 3),
    "log2": Reference(lambda x: mp.log(x, 2), np.log2, 0, 3),
    "log10": Reference(mp.log10, np.log10, 0, 3),
    "log1p": Reference(mp.log1p, np.log1p, -1, 3),
    "pow": Reference(mp.power, np.float_power, -2, 20, arity=2),
    "rsqrt": Reference(lambda x: 1 / mp.sqrt(x), lambda x: 1 / np.sqrt(x), 0, 4),
    "cbrt": Reference(_cbrt, np.cbrt),
    "rcbrt": Reference(lambda x: 1 / _cbrt(x), lambda x: 1 / np.cbrt(x)),
    "hypot": _norm(2, 1),
    "rhypot": _norm(2, -1),
    "norm3d": _norm(3, 1),
    "rnorm3d": _norm(3, -1),
    "norm4d": _norm(4, 1),
    "rnorm4d": _norm(4, -1),
    "erf": Reference(mp.erf, sp.erf, -4, 4),
    "erfc": Reference(_erfc, lambda x: sp.erfc(min(x, 26) if x < 30 else x), -3, 28),
    "erfcx": Reference(_erfcx, sp.erfcx, -10, 30),
    "erfinv": Reference(mp.erfinv, lambda x: np.copysign(sp.erfinv(x), x), -1, 1),
    "erfcinv": Reference(_erfcinv, lambda q: sp.erfcinv(max(q, 1e-300) if q > 0 else q) + 0.0, 0, 2),
    "normcdf": Reference(
        lambda x: _erfc(-x / mp.sqrt(2)) / 2, lambda x: sp.ndtr(max(x, -30) if x > -40 else x), -39, 6
    ),
    "normcdfinv": Reference(lambda p: -mp.sqrt(2) * _erfcinv(2 * p), sp.ndtri, 0, 1),
    "tgamma": Reference(mp.gamma, _gamma, -180, 180),
    "lgamma": Reference(lambda x: mp.loggamma(x).real, _lgamma, -10, 20, floor=1),
    "j0": _bessel(mp.j0, sp.j0, 0.0),
    "j1": _bessel(mp.j1, lambda x: sp.j1(x) if x else x, -0.0),
    "y0": _bessel(lambda x: mp.bessely(0, x), sp.y0, np.nan),
    "y1": _bessel(lambda x: mp.bessely(1, x), sp.y1, np.nan),
    "cyl_bessel_i0": _bessel_i(0, sp.i0),
    "cyl_bessel_i1": _bessel_i(1, lambda x: np.copysign(sp.i1(x), x)),
}


def samples(reference, dtype, count):
    """The special values; the usual range; sizes near 1, near overflow of exp, and anywhere."""
    random = np.random.default_rng(0)
    edges = specials(dtype)
    if reference.arity > 2:
        edges = np.array([0, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max, -np.inf, np.nan], dtype)
    few = count // 4
    overflow = math.log(np.finfo(dtype).max)

    def column(edge):
        signs = random.choice([-1, 1], few)
        ordinary = [
            random.uniform(reference.low, reference.high, count),
            signs * 2 ** random.uniform(-30, 30, few),
            signs * (1 - 2 ** random.uniform(-50, 0, few)),
            signs[:16] * (overflow + random.uniform(-1, 1, 16)),
        ]
        return np.concatenate([edge, np.concatenate(ordinary).astype(dtype), any_floats(dtype, few, random)])

    return [column(edge) for edge in combinations(edges, reference.arity)]


@functools.cache
def expectations(name, dtype, count):
    """Operands, and for each an mpmath number, or a float that must come out as it is."""
    reference = REFERENCES[name]
    operands = samples(reference, dtype, count)

    def expect(*point):
        limit = float(reference.limits(*point))
        if limit == 0 or not math.isfinite(limit):
            return limit
        if all(map(math.isfinite, point)) and (
            any(point) if "norm" in name or "hypot" in name else all(point)
        ):
            return reference.exact(*map(mp.mpf, point))
        return mp.mpf(limit)

    with np.errstate(all="ignore"), mp.workprec(100):
        return operands, [
            expect(*point) for point in zip(*(x.astype(np.float64) for x in operands), strict=True)
        ]


def error(actual, expected, floor=0):
    """In units of the last place. Infinity counts as the first value beyond the largest."""
    info = np.finfo(actual.dtype)
    if isinstance(expected, float):
        if math.isnan(expected) or math.isnan(actual):
            return 0 if math.isnan(expected) and math.isnan(actual) else math.inf
        if actual == expected:
            return 0 if np.signbit(actual) == np.signbit(expected) else math.inf
        return 1 if expected == 0 and abs(actual) == info.smallest_subnormal else math.inf
    if math.isnan(actual):
        return math.inf
    with mp.workprec(100):
        top = mp.ldexp(1, int(info.maxexp))
        actual, expected = (max(-top, min(mp.mpf(x), top)) for x in (float(actual), expected))
        exponent = mp.frexp(max(abs(expected), floor, float(info.tiny)))[1] - 1
        return float(mp.ldexp(abs(actual - expected), int(info.nmant) - min(exponent, int(info.maxexp) - 1)))


def worst_error(name, dtype, count, compute):
    """The largest error of `compute(operands)`, with where it was found."""
    operands, expected = expectations(name, dtype, count)
    results = compute(operands)
    errors = [error(*pair, REFERENCES[name].floor) for pair in zip(results, expected, strict=True)]
    k = int(np.argmax(errors))
    return errors[k], f"{name}{tuple(float(x[k]) for x in operands)} = {results[k]}, not {expected[k]}"
