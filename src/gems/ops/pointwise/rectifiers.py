"""Activations that are made of straight pieces, and their gradients."""

import torch
import triton
import triton.language as tl

from ...dispatch.pointwise import FLOAT_ONLY, SAME_FLOAT, SAME_NUMERIC, Expression, PromotionRule, pointwise
from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, NUMERIC, limits
from ...meta.layouts import format_strides, suggested_format
from ...plan.builder import on_cpu
from ...plan.number import Number, number
from ...templates.elementwise import elementwise
from .arithmetic import ARITHMETIC, mul
from .formulas import Parameter, or_nan


@pointwise("relu", SAME_NUMERIC)
@triton.jit
def relu(x):
    return tl.where(x < 0, 0, x)


@triton.jit
def _threshold(x, kept, limit, value):
    return tl.where(x <= limit, value, kept)


def _thresholded(x: Array, kept: Array, limit: Parameter, value: Parameter) -> Expression:
    return Expression(
        _threshold, PromotionRule(NUMERIC, rounds_parameters=not on_cpu()), [x, kept], [limit, value]
    )


@pointwise("threshold", PromotionRule(NUMERIC))
def threshold(x: Array, limit: Parameter, value: Parameter) -> Expression:
    return _thresholded(x, x, limit, value)


@pointwise("threshold_backward", PromotionRule(NUMERIC))
def threshold_backward(grad: Array, x: Array, limit: Parameter) -> Expression:
    return _thresholded(x, grad, limit, 0)


@triton.jit
def _leak(x, kept, slope):
    return tl.where(x > 0, kept, kept * slope)


@pointwise("leaky_relu", SAME_FLOAT)
@triton.jit
def leaky_relu(x, slope):
    return _leak(x, x, slope)


@pointwise("leaky_relu_backward", FLOAT_ONLY)
def leaky_relu_backward(grad: Array, x: Array, slope: Parameter, is_result: bool) -> Expression:
    if is_result:
        number(slope).require(lambda slope: slope >= 0)
    return Expression(_leak, FLOAT_ONLY, [x, grad], [slope])


@pointwise("rrelu_with_noise_backward", FLOAT_ONLY)
def rrelu_backward(
    grad: Array, x: Array, noise: Array, lower: Number, upper: Number, training: bool, is_result: bool
) -> Expression:
    if training:
        return Expression(mul, ARITHMETIC, [noise, grad])
    return leaky_relu_backward(grad, x, number(lower).map(lambda a, b: (a + b) / 2, upper), is_result)


@pointwise("_prelu_kernel", SAME_FLOAT)
def prelu(x: Array, weight: Array) -> Expression:
    return Expression(leaky_relu, SAME_FLOAT, [x, weight]).like(x)


@triton.jit
def _prelu_backward(x, weight, grad):
    return _leak(x, grad, weight), tl.where(x > 0, 0, x * grad)


@op("_prelu_kernel_backward", dtypes=FLOATS)
def prelu_backward(grad: Array, x: Array, weight: Array) -> tuple[Array, Array]:
    expression = Expression(_prelu_backward, SAME_FLOAT, [x, weight, grad])
    grads = expression.empty(), expression.empty()
    elementwise(_prelu_backward, grads, *expression.arguments())
    return grads


@triton.jit
def _hardtanh_backward(grad, x, low, high, ON_CPU: tl.constexpr):
    return tl.where(or_nan((x <= low) | (x >= high), x, ON_CPU), 0, grad)


@pointwise("hardtanh_backward", FLOAT_ONLY)
def hardtanh_backward(grad: Array, x: Array, low: Parameter, high: Parameter) -> Expression:
    return Expression(_hardtanh_backward, FLOAT_ONLY, [grad, x], [low, high, on_cpu()])


@triton.jit
def _ramp(x):
    return tl.where(x > 3, 6, relu(x + 3))


@triton.jit
def _times_a_sixth(x):
    """torch's sixth is an fp32 constant in every dtype."""
    return x * tl.full((), 1 / 6, tl.float32).to(x.dtype)


@triton.jit
def _hardsigmoid(x, ON_CPU: tl.constexpr):
    return _ramp(x) / 6 if ON_CPU else _times_a_sixth(_ramp(x))


@pointwise("hardsigmoid", SAME_FLOAT)
def hardsigmoid(x: Array) -> Expression:
    return Expression(_hardsigmoid, SAME_FLOAT, [x], [on_cpu()])


@pointwise("hardsigmoid_backward", FLOAT_ONLY)
@triton.jit
def hardsigmoid_backward(grad, x):
    return tl.where(tl.abs(x) < 3, _times_a_sixth(grad), 0)


@triton.jit
def _hardswish(x, ON_CPU: tl.constexpr):
    return x * _ramp(x) / 6 if ON_CPU else _times_a_sixth(x * _ramp(x))


@pointwise("hardswish", SAME_FLOAT)
def hardswish(x: Array) -> Expression:
    return Expression(_hardswish, SAME_FLOAT, [x], [on_cpu()])


@triton.jit
def _hardswish_backward(grad, x, ON_CPU: tl.constexpr):
    return tl.where(x <= -3, 0, tl.where(or_nan(x < 3, x, ON_CPU), grad * (x / 3 + 0.5), grad))


@pointwise("hardswish_backward", FLOAT_ONLY)
def hardswish_backward(grad: Array, x: Array) -> Expression:
    return Expression(_hardswish_backward, FLOAT_ONLY, [grad, x], [on_cpu()])


@triton.jit
def _shrink_backward(grad, x, limit, ON_CPU: tl.constexpr):
    return tl.where(or_nan(tl.abs(x) <= limit, x, ON_CPU), 0, grad)


@pointwise("hardshrink_backward softshrink_backward", FLOAT_ONLY)
def shrink_backward(grad: Array, x: Array, limit: Parameter) -> Expression:
    return Expression(
        _shrink_backward, PromotionRule(FLOATS, rounds_parameters=True), [grad, x], [limit, on_cpu()]
    )


@pointwise("hardshrink", PromotionRule(FLOATS, mixes=False, rounds_parameters=True))
@triton.jit
def hardshrink(x, limit):
    return tl.where(tl.abs(x) <= limit, 0, x)


@triton.jit
def _softshrink(x, limit):
    return tl.where(x > limit, x - limit, tl.where(x < -limit, x + limit, x * 0))


@pointwise("softshrink", SAME_FLOAT)
def softshrink(x: Array, limit: Parameter) -> Expression:
    number(limit).require(lambda limit, greatest: 0 <= limit <= greatest, limits(x.dtype)[1])
    return Expression(
        _softshrink, PromotionRule(FLOATS, mixes=False, rounds_parameters=not on_cpu()), [x], [limit]
    )


@triton.jit
def _rescale_kept(grad, mask, scale):
    return grad * mask * scale


@pointwise("native_dropout_backward", FLOAT_ONLY)
def dropout_backward(grad: Array, mask: Array, scale: Parameter) -> Expression:
    expression = Expression(_rescale_kept, FLOAT_ONLY, [grad, mask], [scale])
    if not on_cpu():
        require(mask.dtype == torch.bool and mask.shape == grad.shape)
        expression.strides = format_strides(grad.shape, suggested_format(grad))
    return expression
