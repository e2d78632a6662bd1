"""The hot fp32 functions, inline, from minimax fits and Taylor series. docs/libdevice.md has the errors."""

import math
from collections.abc import Callable, Sequence

from .registers import Reg

_ROUNDER = 1.5 * 2.0**23  # Adding it leaves the nearest integer in a float's low bits.
_ROUNDER_BITS = 0x4B400000
_LN2_HIGH = 0.693145751953125  # Short enough that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_HIGH = math.floor(math.pi * 2**28) / 2**28  # Its product with a count of half turns is exact.
_PI_LOW = math.pi - _PI_HIGH + 1.2246467991473532e-16  # The last term is what math.pi lacks.

_EXPM1 = tuple(1 / math.factorial(n) for n in range(2, 8))
_SIN = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(7))
_EXP = (1.0, 1.0, 0.49999994, 0.16666521, 0.041668266, 0.008368676, 0.0013820743)
_EXP2 = (1.0, 0.6931472, 0.24022648, 0.055503596, 0.009618499, 0.001339097, 0.0001532931)
_LOG = (
    -0.5, 0.33333215, -0.249998, 0.20010446, -0.16680376,
    0.14005306, -0.12185714, 0.13986897, -0.12885657,
)  # fmt: skip
_TANH = (-0.33333284, 0.13331486, -0.053743172, 0.020649709, -0.005716203)
_ERF = (0.12837915, -0.37612498, 0.11281827, -0.026766231, 0.004991762, -0.0005980214)
_LOG2_ERFC = (
    -1.6282955, -0.9163298, -0.15326719, 0.034281224, -0.0052548703, 0.00046568504, -1.6200833e-05,
)  # fmt: skip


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
    shifted = x.multiply_add(1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = whole.multiply_add(-_LN2_LOW, whole.multiply_add(-_LN2_HIGH, x))
    return rest, shifted.bitcast("i32") - _ROUNDER_BITS


def _exp_parts(x: Reg) -> tuple[Reg, Reg]:
    rest, exponent = _modulo_ln2(x)
    return _polynomial(rest, _EXP), exponent


def _exp2_parts(x: Reg) -> tuple[Reg, Reg]:
    shifted = x + _ROUNDER
    return _polynomial(x - (shifted - _ROUNDER), _EXP2), shifted.bitcast("i32") - _ROUNDER_BITS


def exp(x: Reg) -> Reg:
    return _scaled(*_exp_parts(_clamped(x, 176.0)))


def exp2(x: Reg) -> Reg:
    return _scaled(*_exp2_parts(_clamped(x, 254.0)))


def expm1(x: Reg) -> Reg:
    """Half of it, doubled, since the whole power of two may overflow where the result does not."""
    rest, exponent = _modulo_ln2(_at_most((x < -20.0).select(-20.0, x), 89.0))
    small = (_polynomial(rest, _EXPM1) * rest).multiply_add(rest, rest)
    half_scale = _power_of_two(exponent - 1)
    large = small.multiply_add(half_scale, half_scale - 0.5) * 2.0
    return exponent.equals(0).select(small, large).intrinsic("copysign", x)


def _log_parts(x: Reg) -> tuple[Reg, Reg]:
    """log(m) and e, where x = m * 2**e with m in [2/3, 4/3)."""
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**23, x).bitcast("i32")
    exponent = (bits - 0x3F2AAAAB) >> 23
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
    size = _at_most(x.intrinsic("fabs"), 10.0)
    square = size * size
    small = (_polynomial(square, _TANH) * square).multiply_add(size, size)
    mantissa, exponent = _exp_parts(size + size)
    large = 1.0 - 2.0 / mantissa.multiply_add(_power_of_two(exponent), 1.0)
    return (size < 0.625).select(small, large).intrinsic("copysign", x)


def erf(x: Reg) -> Reg:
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
