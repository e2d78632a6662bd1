"""x times the normal distribution function, or times its usual approximation by tanh.

Both, with the constant 0.044715, are from Hendrycks and Gimpel's "Gaussian error linear units" (2016).
"""

import math

import triton
import triton.language as tl

from ...dispatch.facts import Stated, states_facts
from ...dispatch.pointwise import SAME_FLOAT, Expression, pointwise
from ...language import libdevice
from ...language.polynomials import polynomial, short_exp2
from ...meta.array import Array
from ...meta.declining import require
from .formulas import ROOT_HALF, logistic

_PEAK_DENSITY = tl.constexpr(1 / math.sqrt(2 * math.pi))
# (1 + tanh(u)) / 2 is the logistic function of 2u, which has these two terms.
_LINEAR = tl.constexpr(2 * math.sqrt(2 / math.pi))
_CUBIC = tl.constexpr(0.044715 * _LINEAR.value)

# From scripts/fit_polynomials.py. The normal distribution's tail beyond |x| is
# exp(-x²/2) * t * polynomial(t) with t = 1 / (1 + _TAIL_SCALE * |x|), as in Abramowitz and Stegun's 26.2.17.
_TAIL = tl.constexpr((0.117809251, 0.0421114924, 0.333932268, -0.330993385, 0.451998711, -0.114858333))
_TAIL_SCALE = tl.constexpr(0.275)
_BELL_SCALE = tl.constexpr(-0.5 * math.log2(math.e))


@tl.core.builtin
def _is_compiled_for_cpu(_semantic=None):
    return tl.constexpr(getattr(_semantic.builder.options, "backend_name", None) == "cpu")


@triton.jit
def _normal(x):
    """The distribution function and exp(-x²/2). In fp32 they share one exponential, which cannot overflow."""
    if x.dtype == tl.float64:
        below, bell = 0.5 + 0.5 * libdevice.erf(x * ROOT_HALF), libdevice.exp(x * x * -0.5)
    else:
        power = x * x * _BELL_SCALE
        bell = short_exp2(power) if _is_compiled_for_cpu() else tl.exp2(power)
        t = 1 / libdevice.fma(tl.abs(x), _TAIL_SCALE, 1.0)
        tail = polynomial(t, _TAIL, 6) * (t * bell)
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


@states_facts("gelu", "gelu_", "gelu_backward")
def _facts(*_: Array, approximate: str, **__: Array) -> Stated:
    return {"form": "tanh" if approximate == "tanh" else "plain"}


@pointwise("gelu", SAME_FLOAT)
def gelu(x: Array, approximate: str) -> Expression:
    require(approximate in ("none", "tanh"))
    return Expression(tanh_gelu if approximate == "tanh" else exact_gelu, SAME_FLOAT, [x])


@pointwise("gelu_backward", SAME_FLOAT)
def gelu_backward(grad: Array, x: Array, approximate: str) -> Expression:
    require(approximate in ("none", "tanh"))
    formula = tanh_gelu_backward if approximate == "tanh" else exact_gelu_backward
    return Expression(formula, SAME_FLOAT, [grad, x])
