"""The steps of torch's optimisers with `fused=True`.

The formulas, and the order of their roundings, are those of torch's own fused kernels.
"""

import math
import sys
from typing import Any

import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...plan.builder import on_cpu
from ...plan.number import Number, number
from .stepping import Optimiser, learning_rate, step_all


@triton.jit
def _with_decay(grad, parameter, weight_decay):
    """Without decay, an infinite parameter must not turn its gradient into NaN."""
    return tl.where(weight_decay != 0, grad + parameter * weight_decay, grad)


@triton.jit
def _adam_coefficients(step, numbers):
    lr, beta1, beta2, weight_decay, eps = numbers
    step_size = lr / (1 - libdevice.pow(beta1, step))
    correction = libdevice.sqrt(1 - libdevice.pow(beta2, step))
    return weight_decay, 1 - lr * weight_decay, 1 - beta1, beta2, 1 - beta2, step_size, correction, eps


@triton.jit
def _adam_update(parameter, grad, states, coefficients, VARIANT: tl.constexpr):
    weight_decay, shrink, mean_share, beta2, square_share, step_size, correction, eps = coefficients[:8]
    if VARIANT == "adamw":
        parameter *= shrink
    else:
        grad = _with_decay(grad, parameter, weight_decay)
    # As `lerp` does, it starts from the nearer end.
    is_near_mean = tl.abs(mean_share) < 0.5
    share = tl.where(is_near_mean, mean_share, mean_share - 1)
    mean = tl.where(is_near_mean, states[0], grad) + share * (grad - states[0])
    square = states[1] * beta2 + square_share * grad * grad
    new_states: tl.tuple = (mean, square)
    if len(states) == 3:  # AMSGrad
        square = tl.maximum(states[2], square, tl.PropagateNan.ALL)
        new_states += (square,)
    denominator = libdevice.div_rn(libdevice.sqrt(square), correction) + eps
    return parameter - libdevice.div_rn(step_size * mean, denominator), new_states


def _declare_adam(variant: str) -> None:
    @op(
        f"_fused_{variant}_", f"_fused_{variant}_.tensor_lr", dtypes=FLOATS,
        dynamic=("lr", "beta1", "beta2", "weight_decay", "eps"),
    )  # fmt: skip
    def adam(
        parameters: list[Array], grads: list[Array], means: list[Array], squares: list[Array],
        greatest_squares: list[Array], steps: list[Array], *, lr: Number | Array, beta1: Number,
        beta2: Number, weight_decay: Number, eps: Number, amsgrad: bool, **shared: Any,
    ) -> None:  # fmt: skip
        require(amsgrad or not greatest_squares)
        lists = [parameters, grads, means, squares, *[greatest_squares] * amsgrad]
        numbers = learning_rate(lr), beta1, beta2, weight_decay, eps
        step_all(Optimiser(_adam_coefficients, _adam_update, variant), lists, steps, numbers, **shared)


_declare_adam("adam")
_declare_adam("adamw")


@triton.jit
def _sgd_coefficients(step, numbers):
    lr, weight_decay, momentum, dampening, is_first_step = numbers
    return lr, weight_decay, momentum, 1 - dampening, is_first_step


@triton.jit
def _sgd_update(parameter, grad, states, coefficients, VARIANT: tl.constexpr):
    lr, weight_decay, momentum, grad_share, is_first_step = coefficients[:5]
    grad = _with_decay(grad, parameter, weight_decay)
    if len(states) == 1:
        velocity = tl.where(is_first_step != 0, grad, states[0] * momentum + grad * grad_share)
        grad = grad + velocity * momentum if VARIANT == "nesterov" else velocity
        states = (velocity,)
    return parameter - grad * lr, states


@op(
    "_fused_sgd_", "_fused_sgd_.tensor_lr", dtypes=FLOATS,
    dynamic=("lr", "weight_decay", "momentum", "dampening"),
)  # fmt: skip
def sgd(
    parameters: list[Array], grads: list[Array], velocities: list[Array], *, weight_decay: Number,
    momentum: Number, lr: Number | Array, dampening: Number, nesterov: bool, is_first_step: bool,
    **shared: Any,
) -> None:  # fmt: skip
    require(velocities or on_cpu() or not is_first_step)  # torch warns.
    # torch raises unless there are velocities exactly when there is momentum.
    if velocities:
        number(momentum).require_within(math.ulp(0), sys.float_info.max)
    else:
        number(momentum).require_within(0, 0)
    lists = [parameters, grads, *[velocities] * bool(velocities)]
    numbers = learning_rate(lr), weight_decay, momentum, dampening, float(is_first_step)
    optimiser = Optimiser(_sgd_coefficients, _sgd_update, "nesterov" if nesterov else "")
    step_all(optimiser, lists, None, numbers, **shared)


@triton.jit
def _adagrad_coefficients(step, numbers):
    lr, lr_decay, weight_decay, eps = numbers
    return lr / (1 + (step - 1) * lr_decay), weight_decay, eps


@triton.jit
def _adagrad_update(parameter, grad, states, coefficients, VARIANT: tl.constexpr):
    step_size, weight_decay, eps = coefficients[:3]
    grad = _with_decay(grad, parameter, weight_decay)
    total = states[0] + grad * grad
    return parameter - libdevice.div_rn(step_size * grad, libdevice.sqrt(total) + eps), (total,)


@op(
    "_fused_adagrad_", "_fused_adagrad_.tensor_lr", dtypes=FLOATS,
    dynamic=("lr", "lr_decay", "weight_decay", "eps"),
)  # fmt: skip
def adagrad(
    parameters: list[Array], grads: list[Array], totals: list[Array], steps: list[Array], *,
    lr: Number | Array, lr_decay: Number, weight_decay: Number, eps: Number, **shared: Any,
) -> None:  # fmt: skip
    numbers = learning_rate(lr), lr_decay, weight_decay, eps
    optimiser = Optimiser(_adagrad_coefficients, _adagrad_update)
    step_all(optimiser, [parameters, grads, totals], steps, numbers, **shared)
