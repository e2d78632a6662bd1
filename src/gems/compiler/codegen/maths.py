"""The hot fp32 functions, inline. docs/libdevice.md has their errors.

Each reduces its argument to a short interval, evaluates a polynomial there, and undoes the reduction, with
selects in place of branches. The method, and the split of ln 2 and pi into a high and a low part, are from
Cody and Waite's "Software Manual for the Elementary Functions" (1980).
"""

import math
from collections.abc import Callable, Sequence

from .registers import Reg

_ROUNDER = 1.5 * 2.0**23  # Adding it leaves the nearest integer in a float's low bits.
# `_ROUNDER` as an fp32.
_ROUNDER_BITS = 0x4B400000
_LN2_HIGH = 0.693145751953125  # Short enough that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_HIGH = math.floor(math.pi * 2**28) / 2**28  # Its product with a count of half turns is exact.
_PI_LOW = math.pi - _PI_HIGH + 1.2246467991473532e-16  # The last term is what math.pi lacks.

# Taylor series, lowest power first.
_EXPM1 = tuple(1 / math.factorial(n) for n in range(2, 8))
_SIN = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(7))
# Minimax fits, from scripts/fit_polynomials.py, which has their intervals and forms.
_EXP = (1.0, 0.49999994, 0.16666521, 0.041668255, 0.008368673, 0.00138218)
_EXP2 = (0.6931472, 0.24022648, 0.0555036, 0.009618506, 0.0013390809, 0.00015326471)
_LOG = (
    -0.5, 0.33333215, -0.24999805, 0.20010433, -0.1668024, 0.14005597,
    -0.121870525, 0.13985361, -0.12881336,
)  # fmt: skip
_TANH = (-0.3333328, 0.13331406, -0.053736515, 0.020628167, -0.005692296)
_ERF = (0.12837915, -0.37612495, 0.11281805, -0.026765805, 0.0049916413, -0.0005981807)
_LOG2_ERFC = (-1.6282997, -0.9163129, -0.15329516, 0.034305297, -0.005266247, 0.0004684831, -1.6480595e-05)


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def _at_most(x: Reg, bound: float) -> Reg:
    return (x > bound).select(bound, x)


def _clamped(x: Reg, bound: float) -> Reg:
    """NaN stays NaN."""
    return _at_most((x < -bound).select(-bound, x), bound)


def _power_of_two(exponent: Reg) -> Reg:
    return ((exponent + 127) << 23).bitcast("float")


def _scaled(mantissa: Reg, exponent: Reg) -> Reg:
    """In two steps, so that subnormal and infinite results come out right.

    An exponent of -254 makes both factors exactly zero: exp(-inf) meets no slow subnormal.
    """
    half = exponent >> 1
    return mantissa * _power_of_two(half) * _power_of_two(exponent - half)


def _modulo_ln2(x: Reg) -> tuple[Reg, Reg]:
    """r and the integer n, where x = n * ln 2 + r and |r| <= ln 2 / 2."""
    shifted = x.multiply_add(1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = whole.multiply_add(-_LN2_LOW, whole.multiply_add(-_LN2_HIGH, x))
    return rest, shifted.bitcast("i32") - _ROUNDER_BITS


def _exp_parts(x: Reg) -> tuple[Reg, Reg]:
    rest, exponent = _modulo_ln2(x)
    return _polynomial(rest, (1.0, *_EXP)), exponent


def _exp2_parts(x: Reg) -> tuple[Reg, Reg]:
    shifted = x + _ROUNDER
    return _polynomial(x - (shifted - _ROUNDER), (1.0, *_EXP2)), shifted.bitcast("i32") - _ROUNDER_BITS


def exp(x: Reg) -> Reg:
    """The clamp lies beyond overflow and underflow, and keeps the exponent within `_scaled`'s 254."""
    return _scaled(*_exp_parts(_clamped(x, 176.0)))


def exp2(x: Reg) -> Reg:
    return _scaled(*_exp2_parts(_clamped(x, 254.0)))


def expm1(x: Reg) -> Reg:
    """2^n * expm1(r) + (2^n - 1). It is -1 in fp32 below -20, and infinite above 89.

    Half of it is computed and then doubled, since 2^n may overflow where the result does not.
    """
    rest, exponent = _modulo_ln2(_at_most((x < -20.0).select(-20.0, x), 89.0))
    small = (_polynomial(rest, _EXPM1) * rest).multiply_add(rest, rest)
    half_scale = _power_of_two(exponent - 1)
    large = small.multiply_add(half_scale, half_scale - 0.5) * 2.0
    return exponent.equals(0).select(small, large).intrinsic("copysign", x)


def _log_parts(x: Reg) -> tuple[Reg, Reg]:
    """log(m) and e, where x = m * 2**e with m in [2/3, 4/3)."""
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**23, x).bitcast("i32")
    exponent = (bits - 0x3F2AAAAB) >> 23  # The bits of 2/3.
    near_zero = (bits - (exponent << 23)).bitcast("float") - 1.0
    logarithm = (_polynomial(near_zero, _LOG) * near_zero).multiply_add(near_zero, near_zero)
    return logarithm, exponent.cast("sitofp", "float") - is_subnormal.select(x.like(23.0), 0.0)


def _with_log_limits(x: Reg, ordinary: Reg) -> Reg:
    special = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(ordinary, special)


def log(x: Reg) -> Reg:
    logarithm, exponent = _log_parts(x)
    return _with_log_limits(x, exponent.multiply_add(_LN2_HIGH, exponent.multiply_add(_LN2_LOW, logarithm)))


def log2(x: Reg) -> Reg:
    logarithm, exponent = _log_parts(x)
    return _with_log_limits(x, logarithm.multiply_add(1 / math.log(2), exponent))


def log1p(x: Reg) -> Reg:
    """log(1 + x), plus the first-order effect of what that sum rounded away."""
    total = x + 1.0
    logarithm, exponent = _log_parts(total)
    low = exponent.multiply_add(_LN2_LOW, (x - (total - 1.0)) / total) + logarithm
    return x.equals(0.0).select(x, _with_log_limits(total, exponent.multiply_add(_LN2_HIGH, low)))


def tanh(x: Reg) -> Reg:
    """An odd polynomial near 0, where 1 - 2 / (exp(2x) + 1) would cancel. From 10 on it is 1 in fp32."""
    size = _at_most(x.intrinsic("fabs"), 10.0)
    square = size * size
    small = (_polynomial(square, _TANH) * square).multiply_add(size, size)
    mantissa, exponent = _exp_parts(size + size)
    large = 1.0 - 2.0 / mantissa.multiply_add(_power_of_two(exponent), 1.0)
    return (size < 0.625).select(small, large).intrinsic("copysign", x)


def erf(x: Reg) -> Reg:
    """An odd polynomial near 0, and beyond it 1 - 2^p(x), where p fits log2(erfc). From 4 on it is 1."""
    size = _at_most(x.intrinsic("fabs"), 4.0)
    small = _polynomial(size * size, _ERF).multiply_add(size, size)
    mantissa, exponent = _exp2_parts(_polynomial(size, _LOG2_ERFC) * size)
    large = (-mantissa).multiply_add(_power_of_two(exponent), 1.0)
    return (size < 0.925).select(small, large).intrinsic("copysign", x)


def _shifted_sine(x: Reg, half_turns: float) -> tuple[Reg, Reg]:
    """sin(x + half_turns * pi). In fp64 two terms of pi reduce any moderate argument."""
    wide, rounder = x.cast("fpext", "double"), 1.5 * 2.0**52
    shifted = wide.multiply_add(1 / math.pi, half_turns) + rounder
    count = shifted - rounder - half_turns
    rest = count.multiply_add(-_PI_LOW, count.multiply_add(-_PI_HIGH, wide))
    sine = (_polynomial(rest * rest, _SIN) * rest).bitcast("i64") ^ (shifted.bitcast("i64") << 63)
    return sine.bitcast("double").cast("fptrunc", "float"), x.intrinsic("fabs") > 2.0**22


def _fmod(x: Reg, y: Reg) -> tuple[Reg, Reg]:
    """Every step is exact in fp64 while the quotient is short."""
    wide_x, wide_y = x.cast("fpext", "double"), y.cast("fpext", "double")
    quotient = (wide_x / wide_y).intrinsic("trunc")
    rest = (wide_x - quotient * wide_y).cast("fptrunc", "float").intrinsic("copysign", x)
    return rest, (quotient.intrinsic("fabs") > 2.0**28) | y.intrinsic("fabs").equals(math.inf)


INLINE: dict[str, Callable[[Reg], Reg]] = {
    f.__name__: f for f in (exp, exp2, expm1, log, log2, log1p, tanh, erf)
}
# These also return the lanes that are beyond them, for a library to compute.
MOSTLY_INLINE: dict[str, Callable[..., tuple[Reg, Reg]]] = {
    "sin": lambda x: _shifted_sine(x, 0.0),
    "cos": lambda x: _shifted_sine(x, 0.5),
    "fmod": _fmod,
}
