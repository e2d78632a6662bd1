"""The backward pass that the fused norms share. Without a mean, it is that of RMS norm."""

from typing import Any

import torch
import triton
from torch import Tensor

from ..kernel.array import Array
from ..kernel.combiners import plus
from ..kernel.elementwise import elementwise
from ..kernel.normalization import normalize
from ..kernel.plan import empty
from ..kernel.reduction import reduce
from ..ops.norms.standardizing import (
    gradient_sums,
    input_gradient,
)
from .declare import custom_op, with_shortcut, without_gradients


@triton.jit
def _sum_gradient(along_unit, total, grad, x, mean, rstd, weight, share, grad_of_sum):
    grad = input_gradient(along_unit, total, grad, x, mean, rstd, weight, share)
    if grad_of_sum is not None:
        grad += grad_of_sum
    return grad


def _fake_backward(grad: Tensor, x: Tensor, dtype: torch.dtype | None, *rest: Any) -> tuple[Tensor, ...]:
    return x.new_empty(x.shape), *(x.new_empty(x.shape[-1] if dtype else 0, dtype=dtype) for _ in range(2))


@custom_op(
    "norm_backward(Tensor grad, Tensor x, ScalarType? dtype, Tensor? grad_of_sum, Tensor? mean, Tensor rstd,"
    " Tensor? weight, float offset) -> (Tensor, Tensor, Tensor)",
    fake=_fake_backward,
)
def _norm_backward(
    grad: Array, x: Array, dtype: torch.dtype | None, grad_of_sum: Array | None, mean: Array | None,
    rstd: Array, weight: Array | None, offset: float,
) -> tuple[Array, ...]:  # fmt: skip
    """`dtype` is that of the weight's and the bias's gradients, if they are wanted."""
    size, last, sums = x.shape[-1], x.ndim - 1, gradient_sums(x.dtype)
    if offset:
        stored, weight = weight, empty([size], rstd.dtype)
        elementwise(plus, weight, stored, offset)
    grad_x, operands = empty(x.shape, x.dtype), [grad, x, mean, rstd]
    normalize(sums, _sum_gradient, grad_x, [*operands, weight], [last], [None] * 2, [1 / size, grad_of_sum])
    of_parameters = [empty([size if dtype else 0], dtype or x.dtype) for _ in range(2)]
    if dtype:
        reduce(sums, of_parameters, [*operands, None], range(last))
    return grad_x, *of_parameters


def save(ctx: Any, x: Tensor, mean: Any, rstd: Tensor, weight: Any, bias: Any, offset: float) -> None:
    ctx.save_for_backward(x, mean, rstd, weight)
    ctx.mark_non_differentiable(*(each for each in (mean, rstd) if each is not None))
    ctx.set_materialize_grads(False)
    dtypes = [each.dtype for each in (weight, bias) if each is not None and each.requires_grad]
    ctx.offset, ctx.dtype = offset, torch.promote_types(dtypes[0], dtypes[-1]) if dtypes else None


def gradients(ctx: Any, inputs: int, grad: Tensor | None, grad_of_sum: Tensor | None) -> tuple[Any, ...]:
    x, *saved = ctx.saved_tensors
    grad = torch.zeros_like(x) if grad is None else grad
    grad_x, *of_parameters = _call_norm_backward(grad, x, ctx.dtype, grad_of_sum, *saved, ctx.offset)
    found = [*[grad_x] * inputs, *of_parameters, None]
    return tuple(found[k] if is_wanted else None for k, is_wanted in enumerate(ctx.needs_input_grad))


without_gradients(_norm_backward)
_call_norm_backward = with_shortcut(_norm_backward)
