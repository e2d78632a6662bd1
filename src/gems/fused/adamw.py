"""AdamW's update of one parameter, in one pass over its memory."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..language import libdevice
from ..language.blocks import store, widen
from ..meta.array import Array, iota
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..plan.builder import bump_version
from ..plan.number import Number
from ..templates.elementwise import for_each
from ..templates.operands import Pointer
from .declare import custom_op, require_floats, require_shape, with_shortcut


def adamw_step(
    parameter: Tensor, grad: Tensor, exp_avg: Tensor, exp_avg_sq: Tensor, step: int, *, lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8, weight_decay: float = 1e-2,
) -> None:  # fmt: skip
    """Updates the parameter and its averages in place, as `torch.optim.AdamW` does. Steps count from 1."""
    options = float(lr), float(betas[0]), float(betas[1]), float(eps), float(weight_decay)
    with torch.no_grad():
        _call(parameter, grad, exp_avg, exp_avg_sq, int(step), *options)


@triton.jit
def _update(
    at, parameter_ptr, mean_at, mean_ptr, square_at, square_ptr, grad,
    decay, step_size, correction, mean_share, square_share, eps, active,
):  # fmt: skip
    mean = widen(tl.load(mean_ptr + mean_at, active))
    square = widen(tl.load(square_ptr + square_at, active))
    parameter = widen(tl.load(parameter_ptr + at, active))
    mean += (grad - mean) * mean_share
    square = square * (1 - square_share) + grad * grad * square_share
    move = libdevice.div_rn(mean * step_size, libdevice.sqrt(square) * correction + eps)
    store(parameter_ptr + at, parameter * decay - move, active)
    store(mean_ptr + mean_at, mean, active)
    store(square_ptr + square_at, square, active)


@custom_op(
    "adamw_step(Tensor(a!) parameter, Tensor grad, Tensor(b!) exp_avg, Tensor(c!) exp_avg_sq, SymInt step,"
    " float lr, float beta1, float beta2, float eps, float weight_decay) -> ()",
    fake=lambda *arguments: None,
    dynamic=("step", "lr", "beta1", "beta2", "eps", "weight_decay"),
)
def _adamw_step(
    parameter: Array, grad: Array, exp_avg: Array, exp_avg_sq: Array, step: Number, lr: Number, beta1: Number,
    beta2: Number, eps: Number, weight_decay: Number,
) -> None:  # fmt: skip
    others = {"grad": grad, "exp_avg": exp_avg, "exp_avg_sq": exp_avg_sq}
    require_floats(parameter=parameter, **others)
    require_shape(parameter.shape, **others)
    dtype, written = opmath(parameter.dtype), [parameter, exp_avg, exp_avg_sq]
    require(
        all(opmath(each.dtype) == dtype for each in others.values()), "float64 does not mix with other dtypes"
    )
    step.require(lambda step: step >= 1, reason="steps count from 1")
    beta1.require(
        lambda *betas: all(0 <= each < 1 for each in betas), beta2, reason="betas must be in [0, 1)"
    )
    lr.require(
        lambda *values: all(each >= 0 for each in values), eps, weight_decay,
        reason="lr, eps and weight_decay must not be negative",
    )  # fmt: skip
    numbers = [
        lr.map(lambda lr, weight_decay: 1 - lr * weight_decay, weight_decay),
        lr.map(lambda lr, beta, step: lr / (1 - beta**step), beta1, step),
        beta2.map(lambda beta, step: 1 / math.sqrt(1 - beta**step), step),
        *(beta.map(lambda beta: 1 - beta) for beta in (beta1, beta2)),
        eps,
    ]
    places = [item for each in written for item in (iota(each.shape, each.strides), Pointer(each))]
    for_each(_update, parameter.shape, *places, grad, *(each.to(dtype) for each in numbers))
    bump_version(written)


_call = with_shortcut(_adamw_step)
