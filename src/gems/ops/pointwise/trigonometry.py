"""Circular and hyperbolic functions."""

import triton
import triton.language as tl

from ...dispatch.pointwise import FLOAT_ONLY, TO_FLOAT, pointwise
from ...language import libdevice
from .formulas import PI


@pointwise("sin", TO_FLOAT)
@triton.jit
def sin(x):
    return libdevice.sin(x)


@pointwise("cos", TO_FLOAT)
@triton.jit
def cos(x):
    return libdevice.cos(x)


@pointwise("tan", TO_FLOAT)
@triton.jit
def tan(x):
    return libdevice.tan(x)


@pointwise("asin", TO_FLOAT)
@triton.jit
def asin(x):
    return libdevice.asin(x)


@pointwise("acos", TO_FLOAT)
@triton.jit
def acos(x):
    return libdevice.acos(x)


@pointwise("atan", TO_FLOAT)
@triton.jit
def atan(x):
    return libdevice.atan(x)


@pointwise("sinh", TO_FLOAT)
@triton.jit
def sinh(x):
    return libdevice.sinh(x)


@pointwise("cosh", TO_FLOAT)
@triton.jit
def cosh(x):
    return libdevice.cosh(x)


@pointwise("tanh", TO_FLOAT)
@triton.jit
def tanh(x):
    return libdevice.tanh(x)


@pointwise("asinh", TO_FLOAT)
@triton.jit
def asinh(x):
    return libdevice.asinh(x)


@pointwise("acosh", TO_FLOAT)
@triton.jit
def acosh(x):
    return libdevice.acosh(x)


@pointwise("atanh", TO_FLOAT)
@triton.jit
def atanh(x):
    return libdevice.atanh(x)


@pointwise("atan2", TO_FLOAT)
@triton.jit
def atan2(y, x):
    return libdevice.atan2(y, x)


@pointwise("sinc", TO_FLOAT)
@triton.jit
def sinc(x):
    return tl.where(x == 0, 1, libdevice.sin(x * PI) / (x * PI))


@pointwise("tanh_backward", FLOAT_ONLY)
@triton.jit
def tanh_backward(grad, y):
    return grad * libdevice.fma(-y, y, 1.0)
