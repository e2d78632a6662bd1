"""x times the normal distribution function, or times its usual approximation by tanh."""

import math

import triton
import triton.language as tl

from ...kernel import libdevice
from ...kernel.array import Array
from ...kernel.declining import require
from ...kernel.pointwise import FLOAT_ONLY, SAME_FLOAT, Expression, pointwise
from .formulas import ROOT_HALF, logistic

_PEAK_DENSITY = tl.constexpr(1 / math.sqrt(2 * math.pi))
# (1 + tanh(u)) / 2 is the logistic function of 2u, which has these two terms.
_LINEAR = tl.constexpr(2 * math.sqrt(2 / math.pi))
_CUBIC = tl.constexpr(0.044715 * _LINEAR.value)


@triton.jit
def _normal_cdf(x):
    return libdevice.fma(libdevice.erf(x * ROOT_HALF), 0.5, 0.5)


@triton.jit
def exact_gelu(x):
    return x * _normal_cdf(x)


@triton.jit
def exact_gelu_backward(grad, x):
    return grad * tl.fma(x * _PEAK_DENSITY, libdevice.exp(x * x * -0.5), _normal_cdf(x))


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


@pointwise("gelu_backward", FLOAT_ONLY)
def gelu_backward(grad: Array, x: Array, approximate: str) -> Expression:
    require(approximate in ("none", "tanh"))
    formula = tanh_gelu_backward if approximate == "tanh" else exact_gelu_backward
    return Expression(formula, FLOAT_ONLY, [grad, x])
