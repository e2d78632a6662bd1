"""The steps of a cross entropy, which two ops plan. The classes are the last dimension of the logits."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from ..language import libdevice
from ..language.blocks import widen
from ..language.combiners import plus
from ..meta.array import Array, coordinate, iota
from ..meta.declining import require
from ..plan.builder import empty
from ..templates.elementwise import elementwise
from ..templates.operands import As, Pointer
from ..templates.reduction import Reduction, reduce
from ..templates.statistics import exponentials
from .declare import require_indices, require_shape

OUT_OF_RANGE = "a target is neither a class nor ignore_index"


class Shaping(NamedTuple):
    """Departures from the plain loss. What is None costs nothing."""

    scale: float | None = None
    softcap: float | None = None
    smoothing: float | None = None
    z_loss: float | None = None


_PLAIN = Shaping()


@triton.jit
def _bent(logit, scale, softcap):
    if scale is not None:
        logit *= scale
    if softcap is not None:
        logit = softcap * libdevice.tanh(logit / softcap)
    return logit


@triton.jit
def _below_peak(logit, peak):
    return peak - logit


@triton.jit
def _shaped_loss(loss, target, peak, log_total, sum_below_peak, classes, ignored, smoothing, z_loss):
    if smoothing is not None:
        loss = (1 - smoothing) * loss + smoothing * (log_total + sum_below_peak / classes)
    if z_loss is not None:
        loss += z_loss * (peak + log_total) * (peak + log_total)
    return tl.where(target != ignored, loss, 0)


@triton.jit
def _peak_and_log_total(peak, total):
    """One infinite logit makes its row NaN."""
    return peak, libdevice.log(total + (total - total))


@triton.jit
def _loss(target, peak, log_total, start, logits_ptr, class_stride, classes, ignored, active):
    counts, is_class = active & (target != ignored), (target >= 0) & (target < classes)
    tl.device_assert(is_class | ~counts, "target out of bounds")
    chosen = widen(tl.load(logits_ptr + start + target * class_stride, counts & is_class))
    return tl.where(counts, log_total - (chosen - peak), 0)


@triton.jit
def _loss_and_count(target, peak, log_total, start, logits_ptr, class_stride, classes, ignored, active):
    loss = _loss(target, peak, log_total, start, logits_ptr, class_stride, classes, ignored, active)
    return loss, target != ignored


@triton.jit
def _mean_and_count(loss, count):
    return libdevice.div_rn(loss, count.to(loss.dtype)), count


@triton.jit
def _gradient(
    logit, column, target, peak, log_total, grad, count, ignored, scale, softcap, smoothing, z_loss, spread
):
    """With respect to the logit as it was before it was bent. `spread` is each class's share of smoothing."""
    slope, is_target = tl.exp(logit - peak - log_total), column == target.to(column.dtype)
    if z_loss is not None:
        slope *= 1 + 2 * z_loss * (peak + log_total)
    if smoothing is None:
        slope = tl.where(is_target, slope - 1, slope)
    else:
        slope = tl.where(is_target, slope - (1 - smoothing), slope) - spread
    if softcap is not None:
        slope *= 1 - (logit / softcap) * (logit / softcap)
    if scale is not None:
        slope *= scale
    if grad is not None:
        slope *= grad
    if count is not None:
        slope *= libdevice.div_rn(1.0, count.to(slope.dtype))
    return tl.where(target != ignored, slope, 0)


def check_reduction(reduction: str) -> None:
    require(reduction in ("none", "mean", "sum"), f"reduction must be none, mean or sum, not {reduction!r}")


def check_targets(target: Array, rows: tuple[int, ...], classes: int, reduction: str) -> None:
    check_reduction(reduction)
    require(classes, "there must be a class")
    require_indices(target=target)
    require_shape(rows, target=target)


def bend(logits: Array, shaping: Shaping) -> None:
    """Scales and caps them, in place."""
    if shaping.scale is not None or shaping.softcap is not None:
        elementwise(_bent, logits, logits, shaping.scale, shaping.softcap)


def summarize(logits: Array, statistics: Array, scale: float | None = None) -> None:
    """Stores each row's peak, and the logarithm of its sum of `exp(logit - peak)`, in one read."""
    results = [statistics.select(0, k) for k in range(2)]
    totals = exponentials(statistics.dtype, _peak_and_log_total, _bent)
    reduce(totals, results, [logits, scale, None], [logits.ndim - 1])


def store_losses(
    out: Array, logits: Array, target: Array, statistics: Array, ignored: int, shaping: Shaping = _PLAIN
) -> None:
    elementwise(_loss, out, *_loss_operands(logits, target, statistics, ignored))
    peak, log_total, below_peak = statistics.select(0), statistics.select(0, 1), None
    if shaping.smoothing:
        below_peak, total = empty(out.shape, out.dtype), Reduction(plus, [0], [out.dtype], _below_peak)
        reduce(total, below_peak, [logits, peak.unsqueeze(-1)], [logits.ndim - 1])
    if shaping.smoothing or shaping.z_loss:
        elementwise(
            _shaped_loss, out, out, target, peak, log_total, below_peak, logits.shape[-1], ignored,
            shaping.smoothing, shaping.z_loss,
        )  # fmt: skip


def total_loss(logits: Array, target: Array, statistics: Array, ignored: int, is_mean: bool) -> list[Array]:
    """The loss, and how many targets count."""
    results = [empty((), statistics.dtype), empty((), torch.int64)]
    finish = _mean_and_count if is_mean else None
    totals = Reduction(plus, [0, 0], [statistics.dtype, torch.int64], _loss_and_count, finish)
    reduce(totals, results, _loss_operands(logits, target, statistics, ignored), range(target.ndim))
    return results


def store_gradient(
    out: Array, logits: Array, target: Array, statistics: Array, grad: Array | None, count: Array | None,
    ignored: int, shaping: Shaping = _PLAIN, *, first_class: int = 0, classes: int | None = None,
) -> None:  # fmt: skip
    """That of the losses times `grad / count`. `out` may be `logits`.

    If `logits` holds only some of the `classes`, its first column is that of `first_class`.
    """
    by_row = [
        each and each.unsqueeze(-1) for each in (target, statistics.select(0), statistics.select(0, 1), grad)
    ]
    shape = (*logits.shape[:-1], classes or logits.shape[-1])
    columns = coordinate(shape, -1).narrow(logits.ndim - 1, first_class, logits.shape[-1])
    spread = shaping.smoothing and shaping.smoothing / shape[-1]
    elementwise(_gradient, out, logits, columns, *by_row, count, ignored, *shaping, spread)


def _loss_operands(logits: Array, target: Array, statistics: Array, ignored: int) -> list[object]:
    return [
        As(target, torch.int64), statistics.select(0), statistics.select(0, 1),
        iota(target.shape, logits.strides[:-1]), Pointer(logits), logits.strides[-1], logits.shape[-1],
        ignored,
    ]  # fmt: skip
