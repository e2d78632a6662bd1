"""A loss on a language model's output layer, with the logits of one chunk of rows in memory at a time.

A scalar loss's gradients are known up to a factor as soon as a chunk's logits are. So the forward pass
computes them, and no product is done twice. The products go through `torch.mm`, whoever serves that.

Such an op takes `hidden, weight, bias`, further tensors, options, and then `reduction, chunk_rows, grad,
wanted`. It returns the loss, and those gradients of `loss * grad` that are wanted.
"""

import math
from collections.abc import Callable, Iterator, Sequence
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
from ..templates.copying import copy, fill, reshape
from ..templates.elementwise import elementwise
from ..templates.reduction import Reduction, reduce
from .declare import require_floats, require_shape, with_shortcut
from .derivatives import with_gradients

SCHEMA_END = (
    "str reduction, int? chunk_rows, Tensor? grad, bool[3] wanted) -> (Tensor, Tensor, Tensor, Tensor)"
)
_MOST_ROUNDINGS = 4  # Of a half type's running total. More chunks are summed in fp32.


class Chunk(NamedTuple):
    number: int
    start: int
    rows: int

    def of(self, array: Array) -> Array:
        return array.narrow(0, self.start, self.rows)


class Head:
    """An output layer, the rows that it is applied to, and the gradients of both."""

    def __init__(
        self, hidden: Array, weight: Array, bias: Array | None, chunk_rows: int | None,
        wanted: Sequence[bool] = (False, False, False),
    ) -> None:  # fmt: skip
        _check(hidden, weight, bias, chunk_rows)
        (self.classes, width), dtype = weight.shape, hidden.dtype
        self.rows = rows = math.prod(hidden.shape[:-1])
        self.hidden, self.weight, self.bias, self.wanted = reshape(hidden, rows, width), weight, bias, wanted
        row_bytes = self.classes * dtype.itemsize
        most = chunk_rows or max(tiles("linear_cross_entropy")["chunk_bytes"] // row_bytes, 1)
        even = cdiv(rows, max(cdiv(rows, most), 1))
        self.step = min(cdiv(even, 16) * 16, most, rows)  # Even chunks that stay aligned.
        self.chunk_count = cdiv(rows, self.step or 1)
        self.grad_hidden = empty(hidden.shape if wanted[0] else [0], dtype)
        self.grad_weight = _Total(weight, self.chunk_count) if wanted[1] else None
        self.bias_parts = empty([self.chunk_count, self.classes if wanted[2] else 0], opmath(dtype))
        self.scratch = empty([self.step, self.classes], dtype)

    def chunks(self) -> Iterator[Chunk]:
        for number in range(self.chunk_count):
            yield Chunk(number, number * self.step, min(self.step, self.rows - number * self.step))

    def logits(self, chunk: Chunk) -> Array:
        """They last until the next chunk's, and may be overwritten."""
        out = self.scratch.narrow(0, 0, chunk.rows)
        host_call(_multiply, out, chunk.of(self.hidden), self.weight.transpose(), self.bias)
        return out

    def add_gradients(self, chunk: Chunk, grad_logits: Array) -> None:
        if self.wanted[0]:
            out = chunk.of(self.grad_hidden.view(*self.hidden.shape))
            host_call(_multiply, out, grad_logits, self.weight)
        if self.grad_weight:
            self.grad_weight.add_product(grad_logits.transpose(), chunk.of(self.hidden))
        if self.wanted[2]:
            sum_rows(self.bias_parts.select(0, chunk.number), grad_logits)

    def gradients(self) -> tuple[Array, Array, Array]:
        """Those that are not wanted are empty."""
        dtype = self.hidden.dtype
        grad_weight = self.grad_weight.result() if self.grad_weight else empty([0], dtype)
        return (
            self.grad_hidden,
            grad_weight,
            sum_rows(empty(self.bias_parts.shape[1:], dtype), self.bias_parts),
        )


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
            found = [each * grad for each in ctx.saved_tensors]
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
