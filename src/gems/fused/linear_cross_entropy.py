"""A linear layer and a cross entropy, with the logits of one chunk of rows in memory at a time.

A scalar loss's gradients are known up to a factor as soon as a chunk's logits are. So the forward pass
computes them, and no product is done twice. The products go through `torch.mm`, whoever serves that.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from ..language import libdevice
from ..language.combiners import plus
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..meta.shapes import cdiv
from ..plan.builder import empty, host_call
from ..plan.launch import tiles
from ..templates.copying import copy, fill, reshape
from ..templates.elementwise import elementwise
from ..templates.reduction import Reduction, reduce
from . import likelihood
from .declare import autocast, custom_op, require_floats, require_shape, with_shortcut

_MOST_ROUNDINGS = 4  # Of a half type's running total. More chunks are summed in fp32.


def linear_cross_entropy(
    hidden: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None = None, *, ignore_index: int = -100,
    reduction: str = "mean", chunk_rows: int | None = None,
) -> Tensor:  # fmt: skip
    """`cross_entropy(F.linear(hidden, weight, bias), target)`, on at most `chunk_rows` rows at a time."""
    hidden, weight, bias = autocast(hidden, weight, bias)
    # fp16 gradients would underflow without the loss scale, which only the backward pass knows.
    is_early = torch.is_grad_enabled() and reduction != "none" and hidden.dtype != torch.float16
    wanted = [is_early and each is not None and each.requires_grad for each in (hidden, weight, bias)]
    return _call(hidden, weight, bias, target, ignore_index, reduction, chunk_rows, None, wanted)[0]


@triton.jit
def _counts(target, ignored):
    return target != ignored


@triton.jit
def _mean(total, count):
    return libdevice.div_rn(total, count.to(total.dtype))


def _multiply(out: Tensor, a: Tensor, b: Tensor, addend: Tensor | None = None) -> None:
    if addend is None:
        torch.mm(a, b, out=out)
    else:
        torch.addmm(addend, a, b, out=out)


class _Total:
    """The sum of the chunks' gradients of a parameter."""

    def __init__(self, parameter: Array, chunks: int) -> None:
        self.part, self.is_empty = empty(parameter.shape, parameter.dtype), True
        is_wider = chunks > _MOST_ROUNDINGS and opmath(parameter.dtype) != parameter.dtype
        self.total = empty(parameter.shape, torch.float32) if is_wider else self.part
        if is_wider or not chunks:
            fill(self.total, 0)

    def add_product(self, a: Array, b: Array) -> None:
        if self.total is not self.part:
            host_call(_multiply, self.part, a, b)
            elementwise(plus, self.total, self.total, self.part)
        else:
            host_call(_multiply if self.is_empty else Tensor.addmm_, self.total, a, b)
        self.is_empty = False

    def result(self) -> Array:
        return self.part if self.total is self.part else copy(self.part, self.total)


def _fake(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, ignore_index: int, reduction: str,
    chunk_rows: int | None, grad: Tensor | None, wanted: Sequence[bool],
) -> tuple[Tensor, ...]:  # fmt: skip
    loss = hidden.new_empty(target.shape if reduction == "none" else (), dtype=opmath(hidden.dtype))
    shapes = zip((hidden.shape, weight.shape, weight.shape[:1]), wanted, strict=True)
    return loss, *(hidden.new_empty(shape if is_wanted else 0) for shape, is_wanted in shapes)


@custom_op(
    "linear_cross_entropy(Tensor hidden, Tensor weight, Tensor? bias, Tensor target, int ignore_index,"
    " str reduction, int? chunk_rows, Tensor? grad, bool[3] wanted) -> (Tensor, Tensor, Tensor, Tensor)",
    fake=_fake,
    invalid=likelihood.OUT_OF_RANGE,
)
def _linear_cross_entropy(
    hidden: Array, weight: Array, bias: Array | None, target: Array, ignored: int, reduction: str,
    chunk_rows: int | None, grad: Array | None, wanted: list[bool],
) -> tuple[Array, ...]:  # fmt: skip
    """The loss, and those gradients of `loss * grad` that are wanted."""
    _check(hidden, weight, bias, chunk_rows)
    (classes, width), rows, dtype = weight.shape, target.numel, hidden.dtype
    likelihood.check_targets(target, hidden.shape[:-1], classes, reduction)
    most = chunk_rows or max(tiles("linear_cross_entropy")["chunk_bytes"] // (classes * dtype.itemsize), 1)
    chunks = cdiv(rows, most)
    step = min(cdiv(cdiv(rows, max(chunks, 1)), 16) * 16, most, rows)  # Even chunks that stay aligned.
    chunks = cdiv(rows, step or 1)

    losses, count = empty(target.shape, opmath(dtype)), None
    grad = grad and reshape(grad.expand(target.shape), rows)
    grad_hidden = empty(hidden.shape if wanted[0] else [0], dtype)
    grad_weight = _Total(weight, chunks) if wanted[1] else None
    bias_parts = empty([chunks, classes if wanted[2] else 0], losses.dtype)
    hidden, target = reshape(hidden, rows, width), reshape(target, rows)
    if reduction == "mean":
        count = empty((), torch.int64)
        reduce(Reduction(plus, [0], [torch.int64], _counts), count, [target, ignored], [0])

    all_logits, all_statistics = empty([step, classes], dtype), empty([2, step], losses.dtype)
    for chunk in range(chunks):
        part = 0, chunk * step, min(step, rows - chunk * step)
        x, labels = hidden.narrow(*part), target.narrow(*part)
        logits, statistics = all_logits.narrow(0, 0, part[2]), all_statistics.narrow(1, 0, part[2])
        host_call(_multiply, logits, x, weight.transpose(), bias)
        likelihood.summarize(logits, statistics)
        likelihood.store_losses(losses.view(rows).narrow(*part), logits, labels, statistics, ignored)
        if any(wanted):
            likelihood.store_gradient(
                logits, logits, labels, statistics, grad and grad.narrow(*part), count, ignored
            )
        if wanted[0]:
            host_call(_multiply, grad_hidden.view(rows, width).narrow(*part), logits, weight)
        if grad_weight:
            grad_weight.add_product(logits.transpose(), x)
        if wanted[2]:
            _sum_rows(bias_parts.select(0, chunk), logits)

    loss = losses if reduction == "none" else _sum_rows(empty((), losses.dtype), losses.view(rows))
    if count:
        elementwise(_mean, loss, loss, count)
    grad_bias = _sum_rows(empty(bias_parts.shape[1:], dtype), bias_parts)
    return loss, grad_hidden, grad_weight.result() if grad_weight else empty([0], dtype), grad_bias


def _check(hidden: Array, weight: Array, bias: Array | None, chunk_rows: int | None) -> None:
    require_floats(hidden=hidden)
    fits = weight.ndim == 2 and hidden.shape[-1:] == weight.shape[1:]
    require(fits, f"weight must be (classes, features), not {weight.shape} for hidden of {hidden.shape}")
    require_shape(weight.shape[:1], bias=bias)
    require(
        hidden.dtype == weight.dtype == (bias or weight).dtype, "hidden, weight and bias must have one dtype"
    )
    require(chunk_rows is None or chunk_rows > 0, "chunk_rows must be positive")


def _sum_rows(out: Array, x: Array) -> Array:
    reduce(Reduction(plus, [0], [opmath(x.dtype)]), out, [x], [0])
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *ctx.options, grad, wanted = inputs[4:]
    needed = [each is not None and each.requires_grad for each in inputs[:3]]
    ctx.is_early = grad is None and ctx.options[1] != "none" and list(wanted) == needed
    ctx.save_for_backward(*(output[1:] if ctx.is_early else inputs[:4]))
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad: Tensor | None, *unused: Any) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise NotImplementedError("gems.fused.linear_cross_entropy has no second derivative")
    wanted = list(ctx.needs_input_grad[:3])
    if grad is None:
        return (None,) * 9
    if ctx.is_early:
        found = [each * grad for each in ctx.saved_tensors]
    else:
        found = _call(*ctx.saved_tensors, *ctx.options, grad, wanted)[1:]
    return *(each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=True)), *[None] * 6


torch.library.register_autograd(_linear_cross_entropy, _gradients, setup_context=_save)
_call = with_shortcut(_linear_cross_entropy)
