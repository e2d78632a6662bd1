"""The backward pass that the fused norms share. Without a mean, it is that of RMS norm."""

from typing import Any

import torch
from torch import Tensor

from ..interop import torch_internals
from ..language.combiners import plus
from ..meta.array import Array
from ..ops.norms.rows import row_gradients
from ..plan.builder import empty
from ..templates.elementwise import elementwise
from .declare import custom_op
from .derivatives import without_gradients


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
    size = x.shape[-1]
    if offset:
        stored, weight = weight, empty([size], rstd.dtype)
        elementwise(plus, weight, stored, offset)
    grad_x = empty(x.shape, x.dtype)
    pair = [empty([size if dtype else 0], dtype or x.dtype) for _ in range(2)]
    last = range(x.ndim - 1, x.ndim)
    row_gradients(grad_x, pair if dtype else [], last, grad, x, mean, rstd, weight, grad_of_sum)
    return grad_x, *pair


without_gradients(_norm_backward)


def _differentiable_backward(
    grad: Tensor, x: Tensor, grad_of_sum: Tensor | None, mean: Tensor | None, rstd: Tensor,
    weight: Tensor | None, eps: float, offset: float,
) -> tuple[Tensor, ...]:  # fmt: skip
    """The same from torch's ops, for a second derivative or a transform."""

    def centred(rows: Tensor) -> Tensor:
        return rows if mean is None else rows - rows.mean(-1, keepdim=True)

    x, grad = centred(x.to(rstd.dtype)), grad.to(rstd.dtype)
    rstd = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    unit, scaled = x * rstd, grad if weight is None else grad * (weight.to(rstd.dtype) + offset)
    grad_x = (centred(scaled) - unit * (scaled * unit).mean(-1, keepdim=True)) * rstd
    of_parameters = (each.sum_to_size(x.shape[-1]) for each in (grad * unit, grad))
    return grad_x if grad_of_sum is None else grad_x + grad_of_sum, *of_parameters


def save(
    ctx: Any, x: Tensor, mean: Any, rstd: Tensor, weight: Any, bias: Any, eps: float, offset: float = 0.0
) -> None:
    ctx.save_for_backward(x, mean, rstd, weight)
    ctx.mark_non_differentiable(*(each for each in (mean, rstd) if each is not None))
    ctx.set_materialize_grads(False)
    dtypes = [each.dtype for each in (weight, bias) if each is not None and each.requires_grad]
    ctx.eps, ctx.offset = eps, offset
    ctx.dtype = torch.promote_types(dtypes[0], dtypes[-1]) if dtypes else None


def gradients(ctx: Any, inputs: int, grad: Tensor | None, grad_of_sum: Tensor | None) -> tuple[Any, ...]:
    x, mean, rstd, weight = ctx.saved_tensors
    saved = grad_of_sum, mean, rstd, weight
    grad = torch.zeros_like(x) if grad is None else grad
    if torch.is_grad_enabled() or torch_internals.is_transforming_values():
        grad_x, *of_parameters = _differentiable_backward(grad, x, *saved, ctx.eps, ctx.offset)
    else:
        grad_x, *of_parameters = _norm_backward(grad, x, ctx.dtype, *saved, ctx.offset)
    found = [*[grad_x] * inputs, *of_parameters, None]
    return tuple(found[k] if is_wanted else None for k, is_wanted in enumerate(ctx.needs_input_grad))
