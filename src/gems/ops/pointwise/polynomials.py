"""Orthogonal polynomials, each element with a degree of its own.

Each family is evaluated by its three-term recurrence (DLMF 18.9).
"""

import triton
import triton.language as tl

from ...dispatch.pointwise import Expression, Operand, pointwise
from ...language import libdevice
from .formulas import NAN, WIDE, anywhere, spread

# Up to this degree the recurrence is cheaper than the closed form's trigonometric functions.
_LONGEST_CHEBYSHEV_RECURRENCE = tl.constexpr(8)


@triton.jit
def _degree(n):
    """Truncated; torch takes what does not fit an int64 for negative."""
    return tl.where(tl.abs(n) < 2.0**63, libdevice.trunc(n), -1)


@triton.jit
def _recur(STEP: tl.constexpr, x, linear, n, active):
    """From the polynomials 1 and `linear`. An element that has overflowed to NaN needs no more steps."""
    before, value = spread(tl.full((), 1, x.dtype), active), spread(linear, active)
    k = tl.full((), 1, tl.int64)
    is_open = active & (n > 1)
    while anywhere(is_open):
        before, value = value, tl.where(is_open, STEP(x, k.to(x.dtype), value, before), value)
        k += 1
        is_open &= (n > k) & (value == value)
    return tl.where(n < 0, 0, tl.where(n == 0, 1, value))


@triton.jit
def _chebyshev_step(x, k, value, before):
    return (x + x) * value - before


@triton.jit
def _chebyshev(x, n, KIND: tl.constexpr, IS_SHIFTED: tl.constexpr, active):
    """High degrees have closed forms within [-1, 1], and soon overflow outside."""
    n = _degree(n)
    if IS_SHIFTED:
        x = x + x - 1
    angle = libdevice.acos(x)
    if KIND == "t":
        linear, inside, at_one, at_minus_one = x, libdevice.cos(n * angle), 1, 1
    elif KIND == "u":
        linear, inside = x + x, libdevice.sin((n + 1) * angle) / libdevice.sin(angle)
        at_one, at_minus_one = n + 1, n + 1
    elif KIND == "v":
        linear, inside = x + x - 1, libdevice.cos((n + 0.5) * angle) / libdevice.cos(0.5 * angle)
        at_one, at_minus_one = 1, n + n + 1
    else:
        linear, inside = x + x + 1, libdevice.sin((n + 0.5) * angle) / libdevice.sin(0.5 * angle)
        at_one, at_minus_one = n + n + 1, 1
    at_minus_one = tl.where(libdevice.fmod(n, 2.0) == 0, at_minus_one, -at_minus_one)
    closed = tl.where(x == 1, at_one, tl.where(x == -1, at_minus_one, inside))
    is_closed = (n > _LONGEST_CHEBYSHEV_RECURRENCE) & (tl.abs(x) <= 1)
    return tl.where(is_closed, closed, _recur(_chebyshev_step, x, linear, n, active & ~is_closed))


def _declare_chebyshev(name: str, kind: str) -> None:
    @pointwise(f"special_{name}_polynomial_{kind}")
    def chebyshev(x: Operand, n: Operand) -> Expression:
        return Expression(_chebyshev, WIDE, [x, n], [kind, name.startswith("shifted")])


for _name in ("chebyshev", "shifted_chebyshev"):
    for _kind in "tuvw":
        _declare_chebyshev(_name, _kind)


@triton.jit
def _hermite(STEP: tl.constexpr, x, linear, n, active):
    """Torch gives up on degrees at which every value overflows."""
    n = _degree(n)
    is_too_high = n > (512 if x.dtype == tl.float64 else 128)
    return tl.where(is_too_high, NAN, _recur(STEP, x, linear, n, active & ~is_too_high))


@triton.jit
def _physicists_step(x, k, value, before):
    return (x + x) * value - (k + k) * before


@pointwise("special_hermite_polynomial_h", WIDE)
@triton.jit
def physicists_hermite(x, n, active):
    return _hermite(_physicists_step, x, x + x, n, active)


@triton.jit
def _probabilists_step(x, k, value, before):
    return x * value - k * before


@pointwise("special_hermite_polynomial_he", WIDE)
@triton.jit
def probabilists_hermite(x, n, active):
    return _hermite(_probabilists_step, x, x, n, active)


@triton.jit
def _laguerre_step(x, k, value, before):
    return libdevice.div_rn((k + k + (1 - x)) * value - k * before, k + 1)


@pointwise("special_laguerre_polynomial_l", WIDE)
@triton.jit
def laguerre(x, n, active):
    x, n = x.to(tl.float64), _degree(n)
    return _recur(_laguerre_step, x, 1 - x, tl.where((x == 0) & (n > 0), 0, n), active)


@triton.jit
def _legendre_step(x, k, value, before):
    return libdevice.div_rn((k + k + 1) * x * value - k * before, k + 1)


@pointwise("special_legendre_polynomial_p", WIDE)
@triton.jit
def legendre(x, n, active):
    """At 1 and -1 only the degree's parity matters."""
    n = _degree(n)
    return _recur(
        _legendre_step, x, x, tl.where((tl.abs(x) == 1) & (n > 0), libdevice.fmod(n, 2.0), n), active
    )
