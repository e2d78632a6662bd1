"""The loss of knowledge distillation (Hinton, Vinyals and Dean, 2015), without either model's full logits."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..language.combiners import plus, times
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..plan.builder import empty
from ..templates.copying import reshape
from ..templates.elementwise import elementwise
from ..templates.reduction import Reduction, reduce
from . import head, likelihood
from .declare import autocast, custom_op
from .head_gradients import ByRows


def linear_distillation_loss(
    hidden: Tensor, weight: Tensor, teacher_hidden: Tensor, teacher_weight: Tensor,
    bias: Tensor | None = None, teacher_bias: Tensor | None = None, *, temperature: float = 1.0,
    reduction: str = "mean", chunk_rows: int | None = None,
) -> Tensor:  # fmt: skip
    """`KL(teacher || student)` for each row, of the softmaxes of both models' logits over `temperature`.

    The teacher gets no gradient. The loss is not multiplied by the square of the temperature.
    """
    teacher: Any = [None if x is None else x.detach() for x in (teacher_hidden, teacher_weight, teacher_bias)]
    student = autocast(hidden, weight, bias)
    return _loss(*student, *autocast(*teacher), float(temperature), reduction, chunk_rows)


@triton.jit
def _divergence(logit, peak, log_total, teacher_logit, teacher_peak, teacher_log_total, scale):
    log_q, log_p = logit * scale - peak - log_total, teacher_logit * scale - teacher_peak - teacher_log_total
    p = tl.exp(log_p)
    return tl.where(p == 0, 0, p * (log_p - log_q))  # A class that the teacher rules out costs nothing.


@triton.jit
def _gradient(logit, peak, log_total, teacher_logit, teacher_peak, teacher_log_total, scale, factor, grad):
    q = tl.exp(logit * scale - peak - log_total)
    slope = (q - tl.exp(teacher_logit * scale - teacher_peak - teacher_log_total)) * factor
    if grad is not None:
        slope *= grad
    return slope


def _with_statistics(logits: Array, scale: float) -> list[Array]:
    statistics = empty([2, logits.shape[0]], opmath(logits.dtype))
    likelihood.summarize(logits, statistics, scale)
    return [logits, *(statistics.select(0, field).unsqueeze(-1) for field in range(2))]


@custom_op(
    "linear_distillation_loss(Tensor hidden, Tensor weight, Tensor? bias, Tensor teacher_hidden,"
    f" Tensor teacher_weight, Tensor? teacher_bias, float temperature, {head.SCHEMA_END}",
    fake=head.fake,
)
def _linear_distillation_loss(
    hidden: Array, weight: Array, bias: Array | None, teacher_hidden: Array, teacher_weight: Array,
    teacher_bias: Array | None, temperature: float, reduction: str, chunk_rows: int | None,
    grad: Array | None, wanted: list[bool],
) -> tuple[Array, ...]:  # fmt: skip
    student, dtype = head.Head(hidden, weight, bias, chunk_rows), opmath(hidden.dtype)
    teacher = head.Head(teacher_hidden, teacher_weight, teacher_bias, student.step or 1)
    likelihood.check_reduction(reduction)
    require(teacher_hidden.shape[:-1] == hidden.shape[:-1], "teacher and student must have the same rows")
    require(teacher.classes == student.classes, "teacher and student must have the same classes")
    require(opmath(teacher_hidden.dtype) == dtype, "float64 does not mix with other dtypes")
    require(0 < temperature < math.inf, "temperature must be positive")

    rows, scale, losses = student.rows, 1 / temperature, empty(hidden.shape[:-1], dtype)
    share = 1.0 if reduction != "mean" else 1 / rows if rows else math.nan
    grad = grad and reshape(grad.expand(losses.shape), rows).unsqueeze(-1)
    gradients = ByRows(student, wanted)
    for chunk in student.chunks:
        logits = student.logits(chunk)
        both = [*_with_statistics(logits, scale), *_with_statistics(teacher.logits(chunk), scale), scale]
        reduce(Reduction(plus, [0], [dtype], _divergence), chunk.of(losses.view(rows)), both, [1])
        if any(wanted):
            elementwise(_gradient, logits, *both, scale * share, grad and chunk.of(grad))
            gradients.add(chunk, logits)

    if reduction == "none":
        return losses, *gradients.results()
    loss = head.sum_rows(empty((), dtype), losses.view(rows))
    elementwise(times, loss, loss, share)
    return loss, *gradients.results()


_loss = head.as_loss(_linear_distillation_loss, tensor_count=6)
