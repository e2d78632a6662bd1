"""For use inside kernels: fitted polynomials in place of exact functions."""

import triton
import triton.language as tl

# From scripts/fit_polynomials.py. 2^f is 1 + f * polynomial(f) for |f| <= 1/2.
_EXP2 = tl.constexpr((0.693146978, 0.24022242, 0.0555073376, 0.0096715206, 0.00132647498))
_ROUNDER = tl.constexpr(1.5 * 2**23 + 127)  # Adding it leaves a biased exponent in a float's low bits.


@triton.jit
def polynomial(x, COEFFICIENTS: tl.constexpr, COUNT: tl.constexpr):
    """By Horner's rule. The coefficients start with the lowest power's."""
    total = tl.full(x.shape, COEFFICIENTS[COUNT - 1], x.dtype)
    for k in tl.static_range(COUNT - 2, -1, -1):
        total = tl.fma(total, x, COEFFICIENTS[k])
    return total


@triton.jit
def short_exp2(x):
    """For fp32 up to 127. Leaving out overflow and subnormals saves a CPU a third of the work."""
    x = tl.where(x < -127, -127, x)
    shifted = x + _ROUNDER
    fraction = x - (shifted - _ROUNDER)
    scale = (shifted.to(tl.int32, bitcast=True) << 23).to(tl.float32, bitcast=True)
    return tl.fma(polynomial(fraction, _EXP2, 5), fraction, 1.0) * scale
