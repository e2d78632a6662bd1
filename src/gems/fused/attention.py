"""Flash attention with masks, dropout, windows, a soft cap and packed sequences."""

from typing import Any

import torch
from torch import Tensor

from ..interop import torch_internals
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..ops.attention.backward import backward
from ..ops.attention.forward import forward
from ..ops.attention.problem import Attention, empty_by_position, packed
from ..plan.builder import empty
from .attention_unfused import differentiable_gradients
from .declare import autocast, custom_op, refuse_tangents
from .derivatives import call_under_transforms, with_gradients, without_gradients

_TENSORS = (
    "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? sinks, Tensor? seed, Tensor? q_starts, "
    "Tensor? k_starts"
)
_OPTIONS = (
    "SymInt max_q, SymInt max_k, float? scale, float dropout, int? before, int? after, bool align_end, "
    "float? softcap"
)


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *, causal: bool = False,
    scale: float | None = None, dropout: float = 0.0, window: tuple[int | None, int | None] = (None, None),
    align_end: bool = False, softcap: float | None = None, q_starts: Tensor | None = None,
    k_starts: Tensor | None = None, max_q: int | None = None, max_k: int | None = None,
    sinks: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """`softmax(q @ k.mT * scale + mask) @ v` on (batch, heads, length, head size), in linear memory.

    `k` and `v` may have fewer heads. Query i sees the keys from `i - window[0]` to `i + window[1]`, and none
    after i if `causal`; with `align_end` the last query stands at the last key. `softcap` bends the scaled
    scores to `softcap * tanh(score / softcap)`. `sinks` has a logit for each head, whose exponential joins
    the softmax's denominator.

    With `q_starts`, tensors are (rows, heads, head size), and sequence s has the rows from `q_starts[s]` to
    `q_starts[s + 1]`. `max_q` and `max_k` bound the lengths, which saves idle programs.
    """
    refuse_tangents(q, k, v, mask, sinks)
    q, k, v = autocast(q, k, v)
    seed = _new_seed(q.device) if dropout else None
    if q_starts is not None:
        if k_starts is None:
            k_starts, max_k = q_starts, max_q if max_k is None else max_k
        max_q, max_k = q.shape[0] if max_q is None else max_q, k.shape[0] if max_k is None else max_k
    before, after = window
    if causal:
        after = min(after or 0, 0)
    tensors = q, k, v, mask, sinks, seed, q_starts, k_starts
    options = max_q or 0, max_k or 0, scale, dropout, before, after, align_end, softcap
    return call_under_transforms(_attention, *tensors, *options)[0]


def _new_seed(device: torch.device) -> Tensor:
    if torch.compiler.is_compiling():  # Dynamo cannot trace `random_`.
        return torch.randint(2**62, (1,), device=device)
    return torch.empty(1, dtype=torch.int64, device=device).random_()


def _call(
    q: Array, k: Array, v: Array, mask: Array | None, sinks: Array | None, seed: Array | None,
    q_starts: Array | None, k_starts: Array | None, max_q: int, max_k: int, scale: float | None,
    dropout: float, before: int | None, after: int | None, align_end: bool, softcap: float | None,
) -> Attention:  # fmt: skip
    require(bool(q_starts) == bool(k_starts), "k_starts needs q_starts")
    require(not (q_starts and mask), "packed sequences take no mask")
    q, k, v = (_by_head(each, q_starts) for each in (q, k, v))
    return Attention(
        q, k, v, scale, mask, before, after, align_end, softcap, dropout, seed, q_starts, k_starts,
        max_lengths=(max_q, max_k) if q_starts else None, sinks=sinks,
    )  # fmt: skip


def _by_head(array: Array, starts: Array | None) -> Array:
    return packed(array, starts) if starts else array


def _result(shape: tuple[int, ...], dtype: torch.dtype) -> Array:
    return empty_by_position(shape, dtype) if len(shape) == 4 else empty(shape, dtype)


def _fake_result(model: Tensor, size: int) -> Tensor:
    order = (0, 2, 1, 3) if model.ndim == 4 else (0, 1, 2)
    return torch.empty_permuted((*model.shape[:-1], size), order, dtype=model.dtype, device=model.device)


def _statistics_kept(mask: Array | Tensor | None) -> int:
    """Each row's logsumexp, and also its residual under a mask that may add a huge number to a whole row."""
    return 1 if mask is None or mask.dtype == torch.bool else 2


def _split_statistics(call: Attention, statistics: Array) -> tuple[Array, Array | None]:
    logsumexp = statistics.select(0).expand(call.q.shape[:3])
    return logsumexp, statistics.select(0, 1) if statistics.shape[0] == 2 else None


def _fake(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor]:
    rows = q.shape[:3] if q.ndim == 4 else (q.shape[1], q.shape[0])
    return _fake_result(q, v.shape[-1]), q.new_empty((_statistics_kept(mask), *rows), dtype=opmath(q.dtype))


@custom_op(f"attention({_TENSORS}, {_OPTIONS}) -> (Tensor, Tensor)", fake=_fake)
def _attention(q: Array, k: Array, v: Array, *rest: Any) -> tuple[Array, Array]:
    call = _call(q, k, v, *rest)
    rows = call.q.shape[1:3] if call.is_packed else call.q.shape[:3]
    out = _result((*q.shape[:-1], v.shape[-1]), q.dtype)
    statistics = empty((_statistics_kept(call.mask), *rows), call.acc_dtype)
    forward(call, _by_head(out, call.q_starts), *_split_statistics(call, statistics))
    return out, statistics


def _fake_backward(
    grad: Tensor, out: Tensor, statistics: Tensor, of_mask: bool, q: Tensor, k: Tensor, v: Tensor,
    mask: Tensor | None, sinks: Tensor | None, *rest: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    dmask = statistics.new_empty((*q.shape[:3], k.shape[2]) if of_mask else (0,))
    dsinks = statistics.new_empty(0 if sinks is None else sinks.shape)
    return *(_fake_result(each, each.shape[-1]) for each in (q, k, v)), dmask, dsinks


@custom_op(
    f"attention_backward(Tensor grad, Tensor out, Tensor statistics, bool of_mask, {_TENSORS}, {_OPTIONS})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    fake=_fake_backward,
)
def _attention_backward(
    grad: Array, out: Array, statistics: Array, of_mask: bool, q: Array, k: Array, v: Array, *rest: Any
) -> tuple[Array, ...]:
    call = _call(q, k, v, *rest)
    gradients = [_result(each.shape, each.dtype) for each in (q, k, v)]
    dmask = empty((*q.shape[:3], k.shape[2]) if of_mask else (0,), call.acc_dtype)
    dsinks = empty(call.sinks.shape if call.sinks else (0,), call.acc_dtype)
    grad, out, dq, dk, dv = (_by_head(each, call.q_starts) for each in (grad, out, *gradients))
    logsumexp, residual = _split_statistics(call, statistics)
    backward(
        call, grad, out, logsumexp, dq, dk, dv, dmask if of_mask else None, residual, call.sinks and dsinks
    )
    return *gradients, dmask, dsinks


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:8])
    ctx.mark_non_differentiable(output[1])
    ctx.options = inputs[8:]


def _gradients(ctx: Any, grad: Tensor, unused: Tensor | None) -> tuple[Tensor | None, ...]:
    out, statistics, *tensors = ctx.saved_tensors
    # `torch.func.grad` asks for a graph even for a first derivative, which the kernels can give.
    keeps_graph = torch.is_grad_enabled() and not torch_internals.is_under_functorch()
    if keeps_graph or torch_internals.has_tangent(grad):
        with torch.enable_grad():
            gradients = differentiable_gradients(keeps_graph, grad, *tensors, *ctx.options)
    else:
        (mask, sinks), of_mask = tensors[3:5], ctx.needs_input_grad[3]
        arguments = grad, out, statistics, of_mask, *tensors, *ctx.options
        *gradients, dmask, dsinks = call_under_transforms(_attention_backward, *arguments)
        gradients.append(dmask.sum_to_size(mask.shape).to(mask.dtype) if of_mask else None)
        gradients.append(None if sinks is None else dsinks.to(sinks.dtype))
    return *gradients, *[None] * (len(ctx.needs_input_grad) - 5)


with_gradients(_attention, _gradients, setup_context=_save)
without_gradients(_attention_backward)
