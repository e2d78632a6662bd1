"""Smooth activations, and their gradients."""

import triton
import triton.language as tl

from ...dispatch.pointwise import FLOAT_ONLY, SAME_FLOAT, TO_FLOAT, Expression, pointwise
from ...dispatch.registry import op
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...meta.shapes import wrap_dim
from ...plan.builder import empty, on_cpu
from ...plan.number import Number, number
from ...templates.copying import empty_like
from ...templates.elementwise import elementwise
from .formulas import NAN, Parameter, logistic, or_nan

pointwise("sigmoid", TO_FLOAT)(logistic)


@pointwise("sigmoid_backward", FLOAT_ONLY)
@triton.jit
def sigmoid_backward(grad, y):
    return grad * (1 - y) * y


@pointwise("logit", TO_FLOAT)
@triton.jit
def logit(x, eps):
    if eps is not None:
        x = tl.where(eps < 0, x, tl.where(x < eps, eps, tl.where(x > 1 - eps, 1 - eps, x)))
    return libdevice.log(libdevice.div_rn(x, 1 - x))


@triton.jit
def _logit_backward(grad, x, eps, ON_CPU: tl.constexpr):
    low = tl.where(eps < 0, 0, eps)
    is_outside = or_nan((x < low) | (x > 1 - low), x, ON_CPU)
    return tl.where(is_outside, tl.where(eps < 0, NAN, 0.0), grad / (x * (1 - x)))


@pointwise("logit_backward", FLOAT_ONLY)
def logit_backward(grad: Array, x: Array, eps: Number | None) -> Expression:
    return Expression(_logit_backward, FLOAT_ONLY, [grad, x], [-1 if eps is None else eps, on_cpu()])


@pointwise("silu", SAME_FLOAT)
@triton.jit
def silu(x):
    return x / (1 + libdevice.exp(-x))


@pointwise("silu_backward", FLOAT_ONLY)
@triton.jit
def silu_backward(grad, x):
    gate = logistic(x)
    return grad * gate * libdevice.fma(x, 1 - gate, 1.0)


@triton.jit
def _mish_gate(x):
    """tanh(log(1 + e)) is a ratio of polynomials in e; beyond 40 it is 1."""
    e = libdevice.exp(tl.where(x > 40, 40, x))
    return libdevice.div_rn(e * (e + 2), e * (e + 2) + 2), e / (1 + e)


@pointwise("mish", SAME_FLOAT)
@triton.jit
def mish(x):
    return x * _mish_gate(x)[0]


@pointwise("mish_backward", SAME_FLOAT)
@triton.jit
def mish_backward(grad, x):
    gate, slope = _mish_gate(x)
    return grad * (gate + x * slope * (1 - gate * gate))


@pointwise("softplus", SAME_FLOAT)
@triton.jit
def softplus(x, beta, limit):
    return tl.where(x * beta > limit, x, libdevice.log1p(libdevice.exp(x * beta)) / beta)


@pointwise("softplus_backward", FLOAT_ONLY)
@triton.jit
def softplus_backward(grad, x, beta, limit):
    e = libdevice.exp(x * beta)
    return tl.where(x * beta > limit, grad, grad * e / (e + 1))


@pointwise("elu", SAME_FLOAT)
@triton.jit
def elu(x, alpha, scale, input_scale):
    return tl.where(x < 0, libdevice.expm1(x * input_scale) * (alpha * scale), x * scale)


@pointwise("celu", SAME_FLOAT)
def celu(x: Array, alpha: Parameter) -> Expression:
    number(alpha).require(bool)
    return Expression(elu, SAME_FLOAT, [x], [alpha, 1, number(alpha).map(lambda alpha: 1 / alpha)])


@triton.jit
def _elu_backward(grad, x, alpha, scale, input_scale, IS_RESULT: tl.constexpr, ON_CPU: tl.constexpr):
    if IS_RESULT:
        curved = grad * input_scale * (x + alpha * scale)
    else:
        curved = grad * input_scale * (alpha * scale) * libdevice.exp(x * input_scale)
    return tl.where(or_nan(x <= 0, x, ON_CPU), curved, grad * scale)


@pointwise("elu_backward", FLOAT_ONLY)
def elu_backward(
    grad: Array, alpha: Number, scale: Number, input_scale: Number, is_result: bool, x: Array
) -> Expression:
    if is_result:
        number(alpha).require(lambda alpha: alpha >= 0)
    return Expression(_elu_backward, FLOAT_ONLY, [grad, x], [alpha, scale, input_scale, is_result, on_cpu()])


@triton.jit
def _log_sigmoid(x):
    return tl.where(x > 0, 0, x) - libdevice.log1p(libdevice.exp(-tl.abs(x)))


@triton.jit
def _log_sigmoid_and_decay(x):
    return _log_sigmoid(x), libdevice.exp(-tl.abs(x))


@op("log_sigmoid_forward", dtypes=FLOATS, out=False)
def log_sigmoid(x: Array) -> tuple[Array, Array]:
    """Only on the CPU does torch save the exponential for the gradient."""
    if on_cpu():
        results = empty(x.shape, x.dtype), empty(x.shape, x.dtype)
        elementwise(_log_sigmoid_and_decay, results, x)
    else:
        results = empty_like(x), empty([0], x.dtype)
        elementwise(_log_sigmoid, results[0], x)
    return results


@triton.jit
def _log_sigmoid_backward(x, decay, grad):
    e = libdevice.exp(-tl.abs(x)) if decay is None else decay
    return tl.where(x < 0, 1 - e / (1 + e), e / (1 + e)) * grad


@pointwise("log_sigmoid_backward.grad_input", SAME_FLOAT)
def log_sigmoid_backward_into(grad: Array, x: Array, decay: Array) -> Expression:
    return Expression(_log_sigmoid_backward, SAME_FLOAT, [x, decay if on_cpu() else None, grad])


@pointwise("log_sigmoid_backward.default", SAME_FLOAT)
def log_sigmoid_backward(grad: Array, x: Array, decay: Array) -> Expression:
    return log_sigmoid_backward_into(grad, x, decay).like(grad)


def _halves(x: Array, dim: int) -> tuple[Array, Array]:
    require(x.ndim)
    half, odd = divmod(x.shape[wrap_dim(dim, x.ndim)], 2)
    require(not odd)
    return x.narrow(dim, 0, half), x.narrow(dim, half, half)


@triton.jit
def _glu(x, gate):
    return x * logistic(gate)


@pointwise("glu", FLOAT_ONLY)
def glu(x: Array, dim: int) -> Expression:
    return Expression(_glu, FLOAT_ONLY, _halves(x, dim))


@triton.jit
def _glu_backward(grad, x, gate):
    opening = logistic(gate)
    return grad * opening, sigmoid_backward(grad * x, opening)


@op("glu_backward", dtypes=FLOATS)
def glu_backward(grad: Array, x: Array, dim: int) -> Array:
    out, halves = empty(x.shape, x.dtype), _halves(x, dim)
    require(grad.dtype == x.dtype and grad.shape == halves[0].shape)
    elementwise(_glu_backward, _halves(out, dim), grad, *halves)
    return out
