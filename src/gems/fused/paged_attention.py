"""Decoding over a paged cache of keys and values."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from ..meta.array import Array
from ..meta.declining import require
from ..ops.attention.forward import forward
from ..ops.attention.problem import Attention
from ..plan.builder import empty
from .declare import custom_op, refuse_tangents


def paged_attention(
    q: Tensor, key_cache: Tensor, value_cache: Tensor, block_tables: Tensor, context_lengths: Tensor, *,
    scale: float | None = None, window: int | None = None, softcap: float | None = None,
    sinks: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Causal attention of each sequence's newest tokens, whose keys and values are in the cache already.

    `q` is (sequences, heads, head size) or (sequences, tokens, heads, head size), and the caches are
    (blocks, block size, key heads, head size). Sequence s has `context_lengths[s]` tokens, in the blocks
    `block_tables[s]`. A token sees itself and `window` tokens before it, or all of them. `sinks` has a logit
    for each head, whose exponential joins the softmax's denominator.
    """
    refuse_tangents(q, key_cache, value_cache, sinks)
    return _paged_attention(
        q, key_cache, value_cache, block_tables, context_lengths, scale, window, softcap, sinks
    )


def _fake(q: Tensor, key_cache: Tensor, value_cache: Tensor, *rest: Any) -> Tensor:
    return q.new_empty((*q.shape[:-1], value_cache.shape[-1]))


@custom_op(
    "paged_attention(Tensor q, Tensor key_cache, Tensor value_cache, Tensor block_tables,"
    " Tensor context_lengths, float? scale, int? window, float? softcap, Tensor? sinks) -> Tensor",
    fake=_fake,
)
def _paged_attention(
    q: Array, k: Array, v: Array, tables: Array, lengths: Array, scale: float | None, window: int | None,
    softcap: float | None, sinks: Array | None,
) -> Array:  # fmt: skip
    require(
        q.ndim in (3, 4), "q must be (sequences, heads, head size) or (sequences, tokens, heads, head size)"
    )
    require(k.ndim == v.ndim == 4 and k.shape[1], "the caches must be (blocks, block size, heads, head size)")
    require(
        tables.ndim == 2 and tables.shape[0] == q.shape[0], "block_tables must have a row for each sequence"
    )
    out = empty((*q.shape[:-1], v.shape[3]), q.dtype)
    q, k, v, target = (
        each.unsqueeze(2) if each.ndim == 3 else each.transpose(1, 2) for each in (q, k, v, out)
    )
    call = Attention(
        q,
        k,
        v,
        scale,
        before=window,
        after=0,
        align_end=True,
        softcap=softcap,
        k_lengths=lengths,
        pages=tables,
        sinks=sinks,
    )
    forward(call, target, None)
    return out


def _no_gradients(ctx: Any, grad: Tensor) -> NoReturn:
    raise NotImplementedError("gems.fused.paged_attention is for inference; train with gems.fused.attention")


torch.library.register_autograd(_paged_attention, _no_gradients)
