"""Cross entropy that reads the logits once, and keeps two numbers a row for its backward pass."""

from typing import Any

import torch
from torch import Tensor

from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..plan.builder import empty
from . import likelihood
from .declare import custom_op, require_floats, with_shortcut
from .derivatives import with_gradients, without_gradients


def cross_entropy(
    logits: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """As `F.cross_entropy`, but the classes are the last dimension, and the loss of half types is fp32."""
    return _call(logits, target, ignore_index, reduction)[0]


def _fake(logits: Tensor, target: Tensor, ignore_index: int, reduction: str) -> tuple[Tensor, ...]:
    statistics = logits.new_empty((2, *target.shape), dtype=opmath(logits.dtype))
    if reduction == "none":
        return statistics.new_empty(target.shape), target.new_empty(0, dtype=torch.int64), statistics
    return statistics.new_empty(()), target.new_empty((), dtype=torch.int64), statistics


@custom_op(
    "cross_entropy(Tensor logits, Tensor target, int ignore_index, str reduction)"
    " -> (Tensor, Tensor, Tensor)",
    fake=_fake,
    invalid=likelihood.OUT_OF_RANGE,
)
def _cross_entropy(logits: Array, target: Array, ignored: int, reduction: str) -> tuple[Array, ...]:
    require_floats(logits=logits)
    require(logits.ndim, "logits need a dimension for the classes")
    likelihood.check_targets(target, logits.shape[:-1], logits.shape[-1], reduction)
    statistics = empty((2, *target.shape), opmath(logits.dtype))
    likelihood.summarize(logits, statistics)
    if reduction != "none":
        return *likelihood.total_loss(logits, target, statistics, ignored, reduction == "mean"), statistics
    losses = empty(target.shape, statistics.dtype)
    likelihood.store_losses(losses, logits, target, statistics, ignored)
    return losses, empty([0], torch.int64), statistics


@custom_op(
    "cross_entropy_backward(Tensor logits, Tensor target, Tensor statistics, Tensor grad, Tensor? count,"
    " int ignore_index) -> Tensor",
    fake=lambda logits, *rest: logits.new_empty(logits.shape),
)
def _backward(logits: Array, *rest: Any) -> Array:
    out = empty(logits.shape, logits.dtype)
    likelihood.store_gradient(out, logits, *rest)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    (logits, target, ctx.ignored, reduction), (_, count, statistics) = inputs, output
    ctx.save_for_backward(logits, target, statistics, count if reduction == "mean" else None)
    ctx.mark_non_differentiable(statistics)


def _gradients(ctx: Any, grad: Tensor, *unused: Any) -> tuple[Tensor | None, ...]:
    *saved, count = ctx.saved_tensors
    return _call_backward(*saved, grad, count, ctx.ignored), None, None, None


with_gradients(_cross_entropy, _gradients, setup_context=_save)
without_gradients(_backward)
_call, _call_backward = with_shortcut(_cross_entropy), with_shortcut(_backward)
