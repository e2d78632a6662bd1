"""The gradients of an output layer and of its input, from those of the logits, a chunk at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..language.combiners import plus
from ..meta.array import Array
from ..meta.dtypes import opmath
from ..plan.builder import empty, host_call
from ..plan.launch import tiles
from ..templates.copying import copy, fill
from ..templates.elementwise import elementwise
from .head import Chunk, Head, cut, multiply, sum_rows

_MOST_ROUNDINGS = 4  # Of a half type's running total. More chunks are summed in fp32.
_ALIGNMENT = 16  # Of a chunk of classes.


class ByRows:
    """Takes the head's own chunks, so no product is done twice. Each adds to all of the weight's gradient."""

    def __init__(self, head: Head, wanted: Sequence[bool]) -> None:
        self.head, self.wanted, count = head, wanted, len(head.chunks)
        self.grad_hidden = empty(head.hidden_shape if wanted[0] else [0], head.dtype)
        self.grad_weight = _Total(head.weight.shape, head.dtype, count) if wanted[1] else None
        self.bias_parts = empty([count, head.classes if wanted[2] else 0], opmath(head.dtype))

    def add(self, chunk: Chunk, grad_logits: Array) -> None:
        if self.wanted[0]:
            out = chunk.of(self.grad_hidden.view(*self.head.hidden.shape))
            host_call(multiply, out, grad_logits, self.head.weight)
        if self.grad_weight:
            self.grad_weight.add_product(grad_logits.transpose(), chunk.of(self.head.hidden))
        if self.wanted[2]:
            sum_rows(self.bias_parts.select(0, chunk.number), grad_logits)

    def results(self) -> tuple[Array, Array, Array]:
        """Those that are not wanted are empty."""
        dtype = self.head.dtype
        grad_weight = self.grad_weight.result() if self.grad_weight else empty([0], dtype)
        grad_bias = sum_rows(empty(self.bias_parts.shape[1:], dtype), self.bias_parts)
        return self.grad_hidden, grad_weight, grad_bias


class ByClasses:
    """Computes the logits again, for all rows and a chunk of classes, in the head's scratch memory.

    That costs a fourth product, but the weight's gradient is written once and needs no total in fp32.
    """

    def __init__(self, head: Head, wanted: Sequence[bool]) -> None:
        self.head, self.wanted = head, wanted
        self.chunks = cut(head.classes, head.scratch.numel // head.rows // _ALIGNMENT * _ALIGNMENT)
        self.grad_hidden = _Total(head.hidden_shape, head.dtype, len(self.chunks)) if wanted[0] else None
        self.grad_weight = empty(head.weight.shape, head.dtype)
        self.grad_bias = empty([head.classes if wanted[2] else 0], head.dtype)

    @staticmethod
    def pays(head: Head, wanted: Sequence[bool]) -> bool:
        """Where `ByRows` would add many thin products to a total in fp32."""
        is_thin = head.step < tiles("linear_cross_entropy").get("fewest_rows", 0)
        fits = head.scratch.numel >= _ALIGNMENT * head.rows
        return wanted[1] and _needs_fp32(head.dtype, len(head.chunks)) and is_thin and fits

    def logits(self, chunk: Chunk) -> Array:
        head, scratch = self.head, self.head.scratch.view(self.head.scratch.numel)
        out = scratch.narrow(0, 0, head.rows * chunk.size).view(head.rows, chunk.size)
        bias = head.bias and chunk.of(head.bias)
        host_call(multiply, out, head.hidden, chunk.of(head.weight).transpose(), bias)
        return out

    def add(self, chunk: Chunk, grad_logits: Array) -> None:
        if self.grad_hidden:
            self.grad_hidden.add_product(grad_logits, chunk.of(self.head.weight))
        host_call(multiply, chunk.of(self.grad_weight), grad_logits.transpose(), self.head.hidden)
        if self.wanted[2]:
            sum_rows(chunk.of(self.grad_bias), grad_logits)

    def results(self) -> tuple[Array, Array, Array]:
        grad_hidden = self.grad_hidden.result() if self.grad_hidden else empty([0], self.head.dtype)
        return grad_hidden, self.grad_weight, self.grad_bias


def _needs_fp32(dtype: torch.dtype, terms: int) -> bool:
    return terms > _MOST_ROUNDINGS and opmath(dtype) != dtype


class _Total:
    """A sum of matrix products."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, terms: int) -> None:
        self.part, self.is_empty = empty(shape, dtype), True
        self.total = empty(shape, torch.float32) if _needs_fp32(dtype, terms) else self.part
        if self.total is not self.part or not terms:
            fill(self.total, 0)

    def add_product(self, a: Array, b: Array) -> None:
        matrix = self.part.view(a.shape[0], b.shape[1])
        if self.total is not self.part:
            host_call(multiply, matrix, a, b)
            elementwise(plus, self.total, self.total, self.part)
        else:
            host_call(multiply if self.is_empty else Tensor.addmm_, matrix, a, b)
        self.is_empty = False

    def result(self) -> Array:
        return self.part if self.total is self.part else copy(self.part, self.total)
