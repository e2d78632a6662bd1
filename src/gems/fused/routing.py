"""Chooses each token's experts in a mixture."""

from typing import Any

import torch
from torch import Tensor

from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..ops.norms.softmax import safe_softmax
from ..ops.sorting.rows import as_rows
from ..ops.sorting.selecting import select_rows
from .declare import custom_op, require_floats, with_shortcut
from .derivatives import with_gradients


def topk_softmax(logits: Tensor, k: int, *, renormalize: bool = False) -> tuple[Tensor, Tensor]:
    """The `k` largest of `softmax(logits)`, in fp32 for half types, and the experts that they belong to.

    With `renormalize`, each token's weights sum to 1.
    """
    return _call(logits, k, renormalize)


def _fake(logits: Tensor, k: int, renormalize: bool) -> tuple[Tensor, ...]:
    shape = (*logits.shape[:-1], k)
    return logits.new_empty(shape, dtype=opmath(logits.dtype)), logits.new_empty(shape, dtype=torch.int64)


@custom_op("topk_softmax(Tensor logits, int k, bool renormalize) -> (Tensor, Tensor)", fake=_fake)
def _topk_softmax(logits: Array, k: int, renormalize: bool) -> tuple[Array, Array]:
    require_floats(logits=logits)
    require(logits.ndim and 0 < k <= logits.shape[-1], "k must be from 1 to the number of experts")
    rows, dtype, shape = as_rows(logits, -1), opmath(logits.dtype), (*logits.shape[:-1], k)
    if renormalize:
        chosen, experts = select_rows(rows, k, descending=True)
        weights = safe_softmax(chosen, 1, dtype)
    else:
        weights, experts = select_rows(safe_softmax(rows, 1, dtype), k, descending=True)
    return weights.view(*shape), experts.view(*shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], *output)
    ctx.renormalize = inputs[2]


def _gradients(ctx: Any, grad: Tensor, unused: Any) -> tuple[Tensor | None, ...]:
    logits, weights, experts = ctx.saved_tensors
    terms = grad * weights
    total = terms.sum(-1, keepdim=True)
    if ctx.renormalize:
        return weights.new_zeros(logits.shape).scatter(-1, experts, terms - weights * total), None, None
    return (logits.softmax(-1, weights.dtype) * -total).scatter_add(-1, experts, terms), None, None


with_gradients(_topk_softmax, _gradients, setup_context=_save)
_call = with_shortcut(_topk_softmax)
