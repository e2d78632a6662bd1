"""A linear layer and a cross entropy, without the full logits."""

import math

import torch
import triton
from torch import Tensor

from ..language import libdevice
from ..language.combiners import plus
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..plan.builder import empty
from ..templates.copying import reshape
from ..templates.elementwise import elementwise
from ..templates.reduction import Reduction, reduce
from . import head, likelihood
from .declare import autocast, custom_op
from .head_gradients import ByClasses, ByRows
from .likelihood import Shaping


def linear_cross_entropy(
    hidden: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None = None, *, ignore_index: int = -100,
    reduction: str = "mean", chunk_rows: int | None = None, logit_scale: float = 1.0,
    softcap: float | None = None, label_smoothing: float = 0.0, z_loss: float = 0.0,
) -> Tensor:  # fmt: skip
    """`cross_entropy(F.linear(hidden, weight, bias), target)`, on at most `chunk_rows` rows at a time.

    The logits are multiplied by `logit_scale`, and then bent to `softcap * tanh(logits / softcap)`.
    Each row that counts adds `z_loss * logsumexp(logits) ** 2` to its loss.
    """
    shaping = float(logit_scale), softcap and float(softcap), float(label_smoothing), float(z_loss)
    return _loss(*autocast(hidden, weight, bias), target, ignore_index, *shaping, reduction, chunk_rows)


def linear_log_probs(
    hidden: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None = None, *, ignore_index: int = -100,
    chunk_rows: int | None = None, logit_scale: float = 1.0, softcap: float | None = None,
) -> Tensor:  # fmt: skip
    """The log-probability of each target under the logits `F.linear(hidden, weight, bias)`; 0 if ignored."""
    return -linear_cross_entropy(
        hidden, weight, target, bias, ignore_index=ignore_index, reduction="none", chunk_rows=chunk_rows,
        logit_scale=logit_scale, softcap=softcap,
    )  # fmt: skip


@triton.jit
def _counts(target, ignored):
    return target != ignored


@triton.jit
def _mean(total, count):
    return libdevice.div_rn(total, count.to(total.dtype))


@custom_op(
    "linear_cross_entropy(Tensor hidden, Tensor weight, Tensor? bias, Tensor target, int ignore_index,"
    f" float logit_scale, float? softcap, float label_smoothing, float z_loss, {head.SCHEMA_END}",
    fake=head.fake,
    invalid=likelihood.OUT_OF_RANGE,
)
def _linear_cross_entropy(
    hidden: Array, weight: Array, bias: Array | None, target: Array, ignored: int, scale: float,
    softcap: float | None, smoothing: float, z_loss: float, reduction: str, chunk_rows: int | None,
    grad: Array | None, wanted: list[bool],
) -> tuple[Array, ...]:  # fmt: skip
    layer = head.Head(hidden, weight, bias, chunk_rows)
    likelihood.check_targets(target, hidden.shape[:-1], layer.classes, reduction)
    require(softcap is None or 0 < softcap < math.inf, "softcap must be positive")
    require(0 <= smoothing <= 1, "label_smoothing must be from 0 to 1")
    shaping = Shaping(None if scale == 1 else scale, softcap, smoothing or None, z_loss or None)

    losses, count = empty(target.shape, opmath(hidden.dtype)), None
    grad = grad and reshape(grad.expand(target.shape), layer.rows)
    target = reshape(target, layer.rows)
    if reduction == "mean":
        count = empty((), torch.int64)
        reduce(Reduction(plus, [0], [torch.int64], _counts), count, [target, ignored], [0])

    gradients = ByClasses(layer, wanted) if ByClasses.pays(layer, wanted) else ByRows(layer, wanted)
    all_statistics = empty([2, layer.rows], losses.dtype)
    for chunk in layer.chunks:
        logits, labels = layer.logits(chunk), chunk.of(target)
        statistics = all_statistics.narrow(1, chunk.start, chunk.size)
        likelihood.bend(logits, shaping)
        likelihood.summarize(logits, statistics)
        likelihood.store_losses(
            chunk.of(losses.view(layer.rows)), logits, labels, statistics, ignored, shaping
        )
        if any(wanted) and isinstance(gradients, ByRows):
            of_rows = grad and chunk.of(grad)
            likelihood.store_gradient(logits, logits, labels, statistics, of_rows, count, ignored, shaping)
            gradients.add(chunk, logits)
    if isinstance(gradients, ByClasses):
        for chunk in gradients.chunks:
            logits = gradients.logits(chunk)
            likelihood.bend(logits, shaping)
            likelihood.store_gradient(
                logits, logits, target, all_statistics, grad, count, ignored, shaping,
                first_class=chunk.start, classes=layer.classes,
            )  # fmt: skip
            gradients.add(chunk, logits)

    loss = losses if reduction == "none" else head.sum_rows(empty((), losses.dtype), losses.view(layer.rows))
    if count:
        elementwise(_mean, loss, loss, count)
    return loss, *gradients.results()


_loss = head.as_loss(_linear_cross_entropy, tensor_count=4)
