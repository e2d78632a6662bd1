"""A loss on a language model's output layer, with the logits of one chunk of rows in memory at a time.

A scalar loss's gradients are known up to a factor as soon as a chunk's logits are. So the forward pass
computes them (head_gradients.py). The products go through `torch.mm`, whoever serves that.

Such an op takes `hidden, weight, bias`, further tensors, options, and then `reduction, chunk_rows, grad,
wanted`. It returns the loss, and those gradients of `loss * grad` that are wanted.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..interop import torch_internals
from ..interop.torch_internals import Overload
from ..language.combiners import plus
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..meta.shapes import cdiv
from ..plan.builder import empty, host_call
from ..plan.launch import tiles
from ..templates.copying import reshape
from ..templates.reduction import Reduction, reduce
from .declare import require_floats, require_shape, with_shortcut
from .derivatives import with_gradients

SCHEMA_END = (
    "str reduction, int? chunk_rows, Tensor? grad, bool[3] wanted) -> (Tensor, Tensor, Tensor, Tensor)"
)
_BUDGET_OVER_HIDDEN, _SMALLEST_BUDGET = 16, 128 << 20


class Chunk(NamedTuple):
    """Some of the rows, or some of the classes."""

    number: int
    start: int
    size: int

    def of(self, array: Array) -> Array:
        return array.narrow(0, self.start, self.size)


def cut(length: int, step: int) -> list[Chunk]:
    starts = (number * step for number in range(cdiv(length, step or 1)))
    return [Chunk(number, start, min(step, length - start)) for number, start in enumerate(starts)]


class Head:
    """An output layer, and the rows that it is applied to."""

    def __init__(self, hidden: Array, weight: Array, bias: Array | None, chunk_rows: int | None) -> None:
        _check(hidden, weight, bias, chunk_rows)
        (self.classes, width), self.dtype = weight.shape, hidden.dtype
        self.hidden_shape, self.rows = hidden.shape, math.prod(hidden.shape[:-1])
        self.hidden, self.weight, self.bias = reshape(hidden, self.rows, width), weight, bias
        most = chunk_rows or max(_budget(hidden) // (self.classes * self.dtype.itemsize), 1)
        even = cdiv(self.rows, max(cdiv(self.rows, most), 1))
        self.step = min(cdiv(even, 16) * 16, most, self.rows)  # Even chunks that stay aligned.
        self.chunks = cut(self.rows, self.step)
        self.scratch = empty([self.step, self.classes], self.dtype)

    def logits(self, chunk: Chunk) -> Array:
        """They last until the next chunk's, and may be overwritten."""
        out = self.scratch.narrow(0, 0, chunk.size)
        host_call(multiply, out, chunk.of(self.hidden), self.weight.transpose(), self.bias)
        return out


def _budget(hidden: Array) -> int:
    """The bytes of a chunk's logits: few beside the model's activations, which scale with `hidden`."""
    fitting = max(_BUDGET_OVER_HIDDEN * hidden.numel * hidden.dtype.itemsize, _SMALLEST_BUDGET)
    return min(fitting, tiles("linear_cross_entropy")["chunk_bytes"])


def sum_rows(out: Array, x: Array) -> Array:
    reduce(Reduction(plus, [0], [opmath(x.dtype)]), out, [x], [0])
    return out


def _check(hidden: Array, weight: Array, bias: Array | None, chunk_rows: int | None) -> None:
    require_floats(hidden=hidden)
    fits = weight.ndim == 2 and hidden.shape[-1:] == weight.shape[1:]
    require(fits, "weight must be (classes, features), not {} for hidden of {}", weight.shape, hidden.shape)
    require(weight.shape[0], "there must be a class")
    require_shape(weight.shape[:1], bias=bias)
    require(
        hidden.dtype == weight.dtype == (bias or weight).dtype, "hidden, weight and bias must have one dtype"
    )
    require(chunk_rows is None or chunk_rows > 0, "chunk_rows must be positive")


def multiply(out: Tensor, a: Tensor, b: Tensor, addend: Tensor | None = None) -> None:
    if addend is None:
        torch.mm(a, b, out=out)
    else:
        torch.addmm(addend, a, b, out=out)


def fake(hidden: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    reduction, _, _, wanted = rest[-4:]
    loss = hidden.new_empty(hidden.shape[:-1] if reduction == "none" else (), dtype=opmath(hidden.dtype))
    shapes = zip((hidden.shape, weight.shape, weight.shape[:1]), wanted, strict=True)
    return loss, *(hidden.new_empty(shape if is_wanted else 0) for shape, is_wanted in shapes)


def as_loss(overload: Overload, tensor_count: int) -> Callable[..., Tensor]:
    """Gives the op its gradients. The result takes its arguments up to `chunk_rows`, and returns the loss."""
    call = with_shortcut(overload)

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        *ctx.options, grad, wanted = inputs[tensor_count:]
        needed = [each is not None and each.requires_grad for each in inputs[:3]]
        ctx.is_backward = grad is not None
        ctx.is_early = ctx.options[-2] != "none" and list(wanted) == needed
        ctx.save_for_backward(*(output[1:] if ctx.is_early else inputs[:tensor_count]))
        if not ctx.is_backward:
            ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)

    def gradients(ctx: Any, grad: Tensor | None, *unused: Any) -> tuple[Tensor | None, ...]:
        if ctx.is_backward or (ctx.is_early and torch.is_grad_enabled()):
            raise NotImplementedError(f"gems.fused.{overload.name().split(':')[-1]} has no second derivative")
        wanted, others = list(ctx.needs_input_grad[:3]), [None] * (tensor_count + len(ctx.options) - 1)
        if grad is None:
            return None, None, None, *others
        if ctx.is_early:
            # The weight's gradient is large, and a copy of it would come when memory is fullest.
            scale = Tensor.mul_ if torch_internals.frees_saved_tensors() else Tensor.mul
            found = [scale(each, grad) for each in ctx.saved_tensors]
        else:
            found = call(*ctx.saved_tensors, *ctx.options, grad, wanted)[1:]
        return *(each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=True)), *others

    def loss(*arguments: Any) -> Tensor:
        # fp16 gradients would underflow without the loss scale, which only the backward pass knows.
        is_early = torch.is_grad_enabled() and arguments[-2] != "none" and arguments[0].dtype != torch.float16
        if not torch.compiler.is_compiling() and torch_internals.is_under_functorch():
            is_early = False  # A transform may go on to differentiate the gradients, which must then raise.
        wanted = [is_early and each is not None and each.requires_grad for each in arguments[:3]]
        return call(*arguments, None, wanted)[0]

    with_gradients(overload, gradients, setup_context=save)
    return loss
