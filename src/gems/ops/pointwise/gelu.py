"""x times the normal distribution function, or times its usual approximation by tanh."""

import math

import triton
import triton.language as tl

from ...kernel import libdevice
from ...kernel.array import Array
from ...kernel.declining import require
from ...kernel.pointwise import SAME_FLOAT, Expression, pointwise
from .formulas import ROOT_HALF, logistic

_PEAK_DENSITY = tl.constexpr(1 / math.sqrt(2 * math.pi))
# (1 + tanh(u)) / 2 is the logistic function of 2u, which has these two terms.
_LINEAR = tl.constexpr(2 * math.sqrt(2 / math.pi))
_CUBIC = tl.constexpr(0.044715 * _LINEAR.value)

# From scripts/fit_gelu.py. 2^f is 1 + f * polynomial(f) for |f| <= 1/2, and the normal distribution's
# tail beyond |x| is exp(-x²/2) * t * polynomial(t) with t = 1 / (1 + _TAIL_SCALE * |x|).
_EXP2 = tl.constexpr((0.693146978, 0.24022242, 0.0555073376, 0.0096715206, 0.00132647498))
_TAIL = tl.constexpr((0.117809251, 0.0421114924, 0.333932268, -0.330993385, 0.451998711, -0.114858333))
_TAIL_SCALE = tl.constexpr(0.275)
_BELL_SCALE = tl.constexpr(-0.5 * math.log2(math.e))
_ROUNDER = tl.constexpr(1.5 * 2**23 + 127)  # Adding it leaves a biased exponent in a float's low bits.


@triton.jit
def _polynomial(x, COEFFICIENTS: tl.constexpr, COUNT: tl.constexpr):
    total = tl.full(x.shape, COEFFICIENTS[COUNT - 1], x.dtype)
    for k in tl.static_range(COUNT - 2, -1, -1):
        total = libdevice.fma(total, x, COEFFICIENTS[k])
    return total


@tl.core.builtin
def _is_compiled_for_cpu(_semantic=None):
    return tl.constexpr(getattr(_semantic.builder.options, "backend_name", None) == "cpu")


@triton.jit
def _small_exp2(power):
    """For `power <= 0`. A GPU has an instruction for it; a CPU saves the care for overflow and subnormals."""
    if _is_compiled_for_cpu():
        power = tl.where(power > -127, power, -127)
        shifted = power + _ROUNDER
        fraction = power - (shifted - _ROUNDER)
        scale = (shifted.to(tl.int32, bitcast=True) << 23).to(tl.float32, bitcast=True)
        result = libdevice.fma(_polynomial(fraction, _EXP2, 5), fraction, 1.0) * scale
    else:
        result = tl.exp2(power)
    return result


@triton.jit
def _normal(x):
    """The distribution function and exp(-x²/2). In fp32 they share one exponential, which cannot overflow."""
    if x.dtype == tl.float64:
        below, bell = 0.5 + 0.5 * libdevice.erf(x * ROOT_HALF), libdevice.exp(x * x * -0.5)
    else:
        bell = _small_exp2(x * x * _BELL_SCALE)
        t = 1 / libdevice.fma(tl.abs(x), _TAIL_SCALE, 1.0)
        tail = _polynomial(t, _TAIL, 6) * (t * bell)
        below = tl.where(x < 0, tail, 1 - tail)
    return below, bell


@triton.jit
def exact_gelu(x):
    return x * _normal(x)[0]


@triton.jit
def exact_gelu_backward(grad, x):
    below, bell = _normal(x)
    return grad * tl.fma(x * _PEAK_DENSITY, bell, below)


@triton.jit
def tanh_gelu(x):
    return x / (1 + libdevice.exp(x * libdevice.fma(x * x, -_CUBIC, -_LINEAR)))


@triton.jit
def tanh_gelu_backward(grad, x):
    gate = logistic(x * libdevice.fma(x * x, _CUBIC, _LINEAR))
    return grad * tl.fma(x * gate * (1 - gate), libdevice.fma(x * x, 3 * _CUBIC, _LINEAR), gate)


@pointwise("gelu", SAME_FLOAT)
def gelu(x: Array, approximate: str) -> Expression:
    require(approximate in ("none", "tanh"))
    return Expression(tanh_gelu if approximate == "tanh" else exact_gelu, SAME_FLOAT, [x])


@pointwise("gelu_backward", SAME_FLOAT)
def gelu_backward(grad: Array, x: Array, approximate: str) -> Expression:
    require(approximate in ("none", "tanh"))
    formula = tanh_gelu_backward if approximate == "tanh" else exact_gelu_backward
    return Expression(formula, SAME_FLOAT, [grad, x])
