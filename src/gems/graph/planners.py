"""Planners for what only graphs have: ops that functionalisation makes, and those that rewriting inserts."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from ..dispatch.registry import call
from ..meta.array import Array, coordinate
from ..meta.declining import decline, require
from ..meta.layouts import format_strides
from ..ops.attention.forward import forward
from ..ops.attention.problem import Attention, empty_by_position
from ..ops.convolution.overloads import Convolution
from ..plan.builder import empty
from ..templates.copying import clone, contiguous, reshape
from ..templates.elementwise import elementwise

aten = torch.ops.aten
F_ = TypeVar("F_", bound=Callable[..., Any])


def planned_by(planner: Callable[..., Any]) -> Callable[[F_], F_]:
    """Makes a function of torch ops the target of a node. It runs only if the planner declines."""

    def attach(function: F_) -> F_:
        function.planner = planner  # type: ignore[attr-defined]
        return function

    return attach


def only_folded(*arguments: Any) -> None:
    """The planner of what is computed once, from frozen weights."""
    decline("not folded")


def _in_format(x: Array, *, memory_format: torch.memory_format | None = None) -> Array:
    """`clone`, without the copy where the layout is right already."""
    if memory_format in (None, torch.preserve_format):
        return x
    assert memory_format
    laid_out = x.as_strided(x.shape, format_strides(x.shape, memory_format))
    is_right = x.permute(laid_out.memory_order).is_contiguous
    return laid_out if is_right else clone(x, memory_format=memory_format)


def _batch_norm_functional(
    x: Array, weight: Array | None, bias: Array | None, mean: Array, variance: Array, *rest: Any
) -> tuple[Array, ...]:
    running = clone(mean), clone(variance)
    return *call("_native_batch_norm_legit", x, weight, bias, *running, *rest), *running


def _into_a_dense_copy(name: str) -> Callable[..., Array]:
    """Eagerly these ops keep the gaps of their first argument, which nobody sees in a graph."""
    return lambda x, *rest: call(name, x if x.is_dense else contiguous(x), *rest)


_WRITING_INTO_A_COPY = (aten.copy, aten.slice_scatter, aten.select_scatter, aten.diagonal_scatter)

ATEN_PLANNERS: dict[Any, Callable[..., Any]] = {
    **{each.default: _into_a_dense_copy(each.__name__) for each in _WRITING_INTO_A_COPY},
    aten.clone.default: _in_format,
    aten.lift_fresh_copy.default: _in_format,
    aten._native_batch_norm_legit_functional.default: _batch_norm_functional,
    aten._unsafe_index.Tensor: lambda *arguments: call("index.Tensor", *arguments),
    aten._unsafe_index_put.default: lambda *arguments: call("index_put", *arguments),
}


@planned_by(lambda x, start, length: x.narrow(-1, start, length))
def columns(x: Tensor, start: int, length: int) -> Tensor:
    """One product's share of several that were computed as one."""
    return x.narrow(-1, start, length).contiguous()


@triton.jit
def _first_half_negated(x, half):
    return tl.where(half == 0, x * -1, x)


def _plan_rotary(x: Array, cos: Array, sin: Array) -> Array:
    """With the two halves of a head as a dimension of their own, swapping them is a view."""
    shape = x.shape
    x, cos, sin = (each.expand(shape).unflatten(-1, (2, shape[-1] // 2)) for each in (x, cos, sin))
    rotated = empty(x.shape, x.dtype)
    elementwise(_first_half_negated, rotated, x.narrow(-2, 1, 2, step=-1), coordinate(x.shape, -2))
    return reshape(call("add.Tensor", call("mul.Tensor", x, cos), call("mul.Tensor", rotated, sin)), *shape)


@planned_by(_plan_rotary)
def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


@triton.jit
def _nan_where_no_key(out, logsumexp):
    return tl.where(logsumexp == logsumexp, out, logsumexp)


def _plan_attention(
    q: Array, keys: Array, v: Array, mask: Array | None, scale: float, is_safe: bool
) -> Array:
    require(q.numel and keys.numel, "empty")
    problem = Attention(q, keys.transpose(), v, scale, mask)
    out, logsumexp = empty_by_position(problem.out_shape, q.dtype), empty(q.shape[:3], problem.acc_dtype)
    forward(problem, out, logsumexp, empty_logsumexp=float("nan"))
    if is_safe:
        return out
    result = empty_by_position(out.shape, out.dtype)
    elementwise(_nan_where_no_key, result, out, logsumexp.unsqueeze(-1))
    return result


@planned_by(_plan_attention)
def attention(q: Tensor, keys: Tensor, v: Tensor, mask: Tensor | None, scale: float, is_safe: bool) -> Tensor:
    """`keys` is transposed. A row without a visible key gives zeros if `is_safe`, and else NaN."""
    scores = q @ keys * scale
    scores = scores if mask is None else scores + mask
    return (aten._safe_softmax(scores, -1) if is_safe else scores.softmax(-1)) @ v


def _plan_padded_convolution(
    x: Array, weight: Array, bias: Array | None, stride: list[int], before: list[int], after: list[int],
    dilation: list[int], groups: int,
) -> Array:  # fmt: skip
    """The kernels take the padding after an image from the size of the result."""
    problem = Convolution(x, weight, stride, before, dilation, False, [0], groups)
    require(not bias or bias.dtype == x.dtype)
    sides = [
        (size + window.padding + extra - window.reach) // window.stride + 1
        for size, window, extra in zip(x.shape[2:], problem.windows, after, strict=True)
    ]
    return problem.apply(x, (*problem.shape[:2], *sides), bias and contiguous(bias), False)


@planned_by(_plan_padded_convolution)
def padded_convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: list[int], before: Sequence[int],
    after: Sequence[int], dilation: list[int], groups: int,
) -> Tensor:  # fmt: skip
    padded = F.pad(x, [width for sides in zip(before[::-1], after[::-1], strict=True) for width in sides])
    return aten.convolution(padded, weight, bias, stride, [0], dilation, False, [0], groups)
