"""The flash, memory-efficient and cuDNN back ends. They differ in the layout of what they return.

Results follow torch's, so either pass may be torch's and the other gems'. That cannot hold with dropout,
whose pattern each draws in its own way, so such calls stay with torch in both passes.
`scaled_dot_product_attention` never makes them: see fused/sdpa.py.
"""

import math
from typing import Any

import torch

from ...dispatch.facts import states_facts
from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import HALVES
from ...meta.shapes import cdiv, strides_in_order
from ...plan.builder import empty, placeholder
from ...templates.copying import empty_like, fill
from .backward import backward
from .forward import forward
from .problem import Attention, attention_facts, empty_by_position, packed

_EFFICIENT_TYPES = HALVES | {torch.float32}
_RANDOM_STATE = ("philox_seed", "philox_offset", "rng_state", "unused")
_IS_CUDA_BUILD = torch.version.hip is None  # Other builds neither pad the logsumexp nor pack the state.

states_facts("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")(
    lambda q, k, v, bias, with_logsumexp, dropout_p, is_causal, *_, scale: attention_facts(
        q, k, bias, is_causal
    )
)
states_facts("_scaled_dot_product_flash_attention")(
    lambda q, k, v, dropout_p, is_causal, debug, *, scale: attention_facts(q, k, None, is_causal)
)
states_facts("_scaled_dot_product_efficient_attention_backward")(
    lambda grad, q, k, v, bias, *rest, scale: attention_facts(q, k, bias, is_causal=rest[-1])
)
states_facts("_scaled_dot_product_cudnn_attention_backward")(
    lambda grad, q, k, v, out, logsumexp, seed, offset, bias, *rest, scale: attention_facts(
        q, k, bias, rest[-1]
    )
)
states_facts("_scaled_dot_product_flash_attention_backward")(
    lambda grad, q, k, v, out, logsumexp, q_starts, k_starts, max_q, max_k, dropout_p, is_causal, *_, scale: (
        attention_facts(q, k, None, is_causal)
    )
)


@op("_scaled_dot_product_efficient_attention", dtypes=_EFFICIENT_TYPES)
def efficient(
    q: Array, k: Array, v: Array, bias: Array | None, with_logsumexp: bool, dropout_p: float, is_causal: bool,
    *, scale: float | None,
) -> tuple[Any, ...]:  # fmt: skip
    call = _biased(q, k, v, bias, dropout_p, is_causal, scale)
    batch, heads, m, _ = q.shape
    padded = cdiv(m, 32) * 32 if _IS_CUDA_BUILD else m
    out = empty_by_position(call.out_shape, q.dtype)
    logsumexp = empty((batch, heads, padded * with_logsumexp), torch.float32)
    if with_logsumexp and padded > m:
        fill(logsumexp.narrow(2, m, padded - m), math.inf)
    forward(call, out, logsumexp.narrow(2, 0, m) if with_logsumexp else None)
    return out, logsumexp, *(placeholder((), torch.int64, on_host=True) for _ in range(2))


@op("_scaled_dot_product_efficient_attention_backward", dtypes=_EFFICIENT_TYPES, unread=_RANDOM_STATE)
def efficient_backward(
    grad: Array, q: Array, k: Array, v: Array, bias: Array | None, out: Array, logsumexp: Array, seed: Any,
    offset: Any, dropout_p: float, wanted: list[bool], is_causal: bool, *, scale: float | None,
) -> tuple[Array | None, ...]:  # fmt: skip
    call = _biased(q, k, v, bias, dropout_p, is_causal, scale)
    m, n = call.lengths
    require(logsumexp.ndim == 3 and logsumexp.shape[2] >= m)
    dq, dk, dv = (empty_by_position(each.shape, each.dtype) for each in (q, k, v))
    dbias = None
    if bias and wanted[3]:
        require(bias.shape == (*q.shape[:3], n))
        dbias = empty((*q.shape[:3], cdiv(n, 16) * 16), bias.dtype).narrow(3, 0, n)
    backward(call, grad, out, logsumexp.narrow(2, 0, m), dq, dk, dv, dbias)
    return dq, dk, dv, dbias


@op("_scaled_dot_product_cudnn_attention", dtypes=HALVES)
def cudnn(
    q: Array, k: Array, v: Array, bias: Array | None, with_logsumexp: bool, dropout_p: float, is_causal: bool,
    debug: bool, *, scale: float | None,
) -> tuple[Any, ...]:  # fmt: skip
    require(not debug, "debug mask")
    call = _biased(q, k, v, bias, dropout_p, is_causal, scale)
    shape = call.out_shape
    out = (
        empty_like(q) if shape == q.shape else empty(shape, q.dtype, strides_in_order(shape, q.memory_order))
    )
    logsumexp = empty((*q.shape[:3], 1), torch.float32) if with_logsumexp else None
    forward(call, out, logsumexp and logsumexp.select(3))
    return out, logsumexp, None, None, *call.lengths, empty((), torch.int64), empty((), torch.int64), None


@op("_scaled_dot_product_cudnn_attention_backward", dtypes=HALVES, unread=_RANDOM_STATE)
def cudnn_backward(
    grad: Array, q: Array, k: Array, v: Array, out: Array, logsumexp: Array, seed: Any, offset: Any,
    bias: Array | None, q_starts: Array | None, k_starts: Array | None, max_q: int, max_k: int,
    dropout_p: float, is_causal: bool, *, scale: float | None,
) -> tuple[Array, ...]:  # fmt: skip
    require(not (q_starts or k_starts), "packed sequences")
    call = _biased(q, k, v, bias, dropout_p, is_causal, scale)
    dq, dk, dv = map(empty_like, (q, k, v))
    backward(call, grad, out, logsumexp.select(3) if logsumexp.ndim == 4 else logsumexp, dq, dk, dv)
    return dq, dk, dv


@op("_flash_attention_forward", dtypes=HALVES)
def flash_forward(
    q: Array, k: Array, v: Array, q_starts: Array | None, k_starts: Array | None, max_q: int, max_k: int,
    dropout_p: float, is_causal: bool, debug: bool, *, alibi_slopes: Array | None = None,
    block_table: Array | None = None, num_splits: int | None = None, **options: Any,
) -> tuple[Any, ...]:  # fmt: skip
    require(not (debug or alibi_slopes or block_table), "debug mask, ALiBi or block table")
    call = _flash(q, k, v, q_starts, k_starts, max_q, max_k, dropout_p, is_causal, **options)
    out = empty_like(q)
    logsumexp = empty(call.q.shape[1:3] if q_starts else call.q.shape[:3], torch.float32)
    forward(call, _by_head(out, q_starts), logsumexp.expand(call.q.shape[:3]), empty_logsumexp=math.inf)
    state = [((2,), torch.uint64), ((), torch.uint64)] if _IS_CUDA_BUILD else [((), torch.int64)] * 2
    return out, logsumexp, *(placeholder(*each) for each in state), empty((0,), q.dtype)


@op("_flash_attention_backward", dtypes=HALVES, unread=_RANDOM_STATE)
def flash_backward(
    grad: Array, q: Array, k: Array, v: Array, out: Array, logsumexp: Array, q_starts: Array | None,
    k_starts: Array | None, max_q: int, max_k: int, dropout_p: float, is_causal: bool, state: Any,
    unused: Any, **options: Any,
) -> tuple[Array, ...]:  # fmt: skip
    require(grad)
    call = _flash(q, k, v, q_starts, k_starts, max_q, max_k, dropout_p, is_causal, **options)
    gradients = tuple(map(empty_like, (q, k, v)))
    grad, out, dq, dk, dv = (_by_head(each, q_starts) for each in (grad, out, *gradients))
    backward(call, grad, out, logsumexp.expand(call.q.shape[:3]), dq, dk, dv)
    return gradients


@op("_scaled_dot_product_flash_attention", dtypes=HALVES)
def flash_by_head(
    q: Array, k: Array, v: Array, dropout_p: float, is_causal: bool, debug: bool, *, scale: float | None
) -> tuple[Any, ...]:
    q, k, v = map(_swapped, (q, k, v))
    out, logsumexp, *rest = flash_forward(q, k, v, None, None, 0, 0, dropout_p, is_causal, debug, scale=scale)
    return _swapped(out), logsumexp, None, None, q.shape[1], k.shape[1], *rest


@op("_scaled_dot_product_flash_attention_backward", dtypes=HALVES, unread=_RANDOM_STATE)
def flash_by_head_backward(
    grad: Array, q: Array, k: Array, v: Array, out: Array, *rest: Any, scale: float | None
) -> tuple[Array, ...]:
    grad, q, k, v, out = map(_swapped, (grad, q, k, v, out))
    return tuple(map(_swapped, flash_backward(grad, q, k, v, out, *rest, scale=scale)))


def _biased(
    q: Array, k: Array, v: Array, bias: Array | None, dropout_p: float, is_causal: bool, scale: float | None
) -> Attention:
    _require_plain(q, k, v, dropout_p)
    require(not bias or (bias.ndim in (2, 4) and bias.dtype in (q.dtype, torch.float32)))
    return Attention(q, k, v, scale, bias, after=0 if is_causal else None)


def _flash(
    q: Array, k: Array, v: Array, q_starts: Array | None, k_starts: Array | None, max_q: int, max_k: int,
    dropout_p: float, is_causal: bool, *, scale: float | None, window_size_left: int | None = None,
    window_size_right: int | None = None, seqused_k: Array | None = None,
) -> Attention:  # fmt: skip
    _require_plain(q, k, v, dropout_p)
    require(q.shape[-1] == v.shape[-1] and q.shape[-1] % 8 == 0)
    require((q_starts and k_starts) or not (q_starts or k_starts or seqused_k))
    require(all(each.dtype == torch.int32 for each in (q_starts, k_starts, seqused_k) if each))
    q, k, v = (_by_head(each, q_starts) for each in (q, k, v))
    n = max_k if q_starts else k.shape[2]
    before, after = (
        side if side is not None and 0 <= side < n else None for side in (window_size_left, window_size_right)
    )
    return Attention(
        q, k, v, scale, before=before, after=0 if is_causal else after, align_end=True, q_starts=q_starts,
        k_starts=k_starts, max_lengths=(max_q, max_k) if q_starts else None, k_lengths=seqused_k,
    )  # fmt: skip


def _require_plain(q: Array, k: Array, v: Array, dropout_p: float) -> None:
    require(dropout_p == 0, "dropout")
    require(all(each.ndim > 2 and each.numel and each.strides[-1] == 1 for each in (q, k, v)))


def _swapped(array: Array) -> Array:
    require(array and array.ndim == 4)
    return array.transpose(1, 2)


def _by_head(array: Array, starts: Array | None) -> Array:
    return packed(array, starts) if starts else _swapped(array)
