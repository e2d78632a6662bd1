"""The functions whose result IEEE or C defines to the last bit, from exact fractions."""

import math
import operator
from fractions import Fraction

import numpy as np

from .harness import any_floats, combinations, round_exactly, specials


def _square_root(x):
    """Close enough to round as the root does: the true one lies strictly between two integers, or is one."""
    scaled = x * 4**700
    root = math.isqrt(int(scaled))
    return (root + Fraction(root * root != scaled, 2)) / 2**700


ARITHMETIC = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "div": (2, operator.truediv),
    "rcp": (1, lambda x: 1 / x),
    "sqrt": (1, lambda x: _square_root(x) if isinstance(x, Fraction) else np.sqrt(x)),
    "fma": (3, lambda x, y, z: x * y + z),
}


def arithmetic(name, mode, *point):
    function, dtype = ARITHMETIC[name][1], type(point[0])
    # Sizes are clipped so that zeros, infinities and NaN come only from the operands.
    rough = function(*(np.float64(np.sign(x) if x and np.isfinite(x) else x) for x in point))
    if not (np.isfinite(rough) and np.isfinite(point).all()):
        return rough
    if value := function(*(Fraction(float(x)) for x in point)):
        return round_exactly(value, dtype, mode)
    if name not in ("add", "sub", "fma"):
        return rough
    left = np.signbit(point[0]) ^ (name == "fma" and np.signbit(point[1]))
    right = np.signbit(point[-1]) ^ (name == "sub")
    return -0.0 if (left if left == right else mode == "rd") else 0.0


def _round(x):
    return (
        np.copysign(float(math.floor(abs(Fraction(float(x))) + Fraction(1, 2))), x) if np.isfinite(x) else x
    )


def _remainder(x, y):
    return np.nan if y == 0 or np.isinf(x) else math.remainder(x, y)


def _logb(x):
    return math.frexp(x)[1] - 1 if x and np.isfinite(x) else np.log(abs(x))


def ldexp(x, exponent):
    if not (x and np.isfinite(x)):
        return x
    return round_exactly(Fraction(float(x)) * Fraction(2) ** int(np.clip(exponent, -5000, 5000)), type(x))


OTHERS = {
    1: {
        "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint, "nearbyint": np.rint,
        "round": _round, "abs": np.abs, "logb": _logb, "sqrt": lambda x: arithmetic("sqrt", "rn", x),
        "isnan": np.isnan, "isinf": np.isinf, "signbit": np.signbit,
    },
    2: {
        "copysign": np.copysign, "nextafter": lambda x, y: y if x == y else np.nextafter(x, y),
        "fmod": np.fmod, "remainder": _remainder, "fdim": lambda x, y: 0 if x <= y else x - y,
        "div_rn": lambda x, y: arithmetic("div", "rn", x, y),
        "div_rz": lambda x, y: arithmetic("div", "rz", x, y),
    },
    3: {"fma": lambda *point: arithmetic("fma", "rn", *point)},
}  # fmt: skip


def operands_for(dtype, arity, count=200):
    """Special values in every combination; ties; neighbours, which cancel; anything at all."""
    random, info = np.random.default_rng(arity), np.finfo(dtype)
    edges = specials(dtype)[:: 2 if arity == 3 else 1]
    near_half = np.nextafter(dtype(0.5), dtype(0))

    def column(edge):
        ordinary = [
            random.integers(-40, 40, count) / 2,
            random.normal(size=count) * 2.0 ** random.integers(-3, 66, count),
            random.normal(size=count) * info.tiny * 2.0 ** random.integers(-20, 60, count),
            1 + random.integers(-9, 9, count) * info.eps,
            [
                near_half,
                -near_half,
                1 / info.eps + 1,
                *(sign * 2.0**n for n in (31, 32, 63, 64) for sign in (1, -1)),
            ],
        ]
        return np.concatenate(
            [edge, np.concatenate(ordinary).astype(dtype), any_floats(dtype, count, random)]
        )

    return [column(edge) for edge in combinations(edges, arity)]


def ldexp_operands(dtype):
    (x,) = operands_for(dtype, 1)
    random, reach = np.random.default_rng(0), 2.2 * np.finfo(dtype).maxexp
    exponents = (random.uniform(-1, 1, len(x)) ** 3 * reach).astype(np.int32)
    exponents[::17], exponents[1::17] = -(2**31), 2**31 - 1
    return [x, exponents]


def each(function, operands):
    with np.errstate(all="ignore"):
        return [function(*point) for point in zip(*operands, strict=True)]
