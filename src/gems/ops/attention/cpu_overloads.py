"""What `scaled_dot_product_attention` calls on a CPU."""

import torch

from ...dispatch.facts import states_facts
from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...templates.copying import empty_like
from .backward import backward
from .forward import forward
from .problem import Attention, attention_facts, empty_by_position

states_facts("_scaled_dot_product_flash_attention_for_cpu")(
    lambda q, k, v, dropout_p, is_causal, *, attn_mask, scale: attention_facts(q, k, attn_mask, is_causal)
)
states_facts("_scaled_dot_product_flash_attention_for_cpu_backward")(
    lambda grad, q, k, *rest, attn_mask, scale: attention_facts(q, k, attn_mask, is_causal=rest[-1])
)


@op("_scaled_dot_product_flash_attention_for_cpu", dtypes=FLOATS)
def flash_for_cpu(
    q: Array, k: Array, v: Array, dropout_p: float, is_causal: bool, *, attn_mask: Array | None,
    scale: float | None,
) -> tuple[Array, Array]:  # fmt: skip
    call = _call(q, k, v, dropout_p, is_causal, attn_mask, scale)
    out, logsumexp = empty_like(q), empty_by_position(q.shape[:3], call.acc_dtype)
    forward(call, out, logsumexp)
    return out, logsumexp


@op("_scaled_dot_product_flash_attention_for_cpu_backward", dtypes=FLOATS)
def flash_for_cpu_backward(
    grad: Array, q: Array, k: Array, v: Array, out: Array, logsumexp: Array, dropout_p: float,
    is_causal: bool, *, attn_mask: Array | None, scale: float | None,
) -> tuple[Array, ...]:  # fmt: skip
    call = _call(q, k, v, dropout_p, is_causal, attn_mask, scale)
    dq, dk, dv = (empty_by_position(each.shape, each.dtype) for each in (q, k, v))
    backward(call, grad, out, logsumexp, dq, dk, dv)
    return dq, dk, dv


def _call(
    q: Array, k: Array, v: Array, dropout_p: float, is_causal: bool, mask: Array | None, scale: float | None
) -> Attention:
    require(dropout_p == 0 and q.shape[-1:] == v.shape[-1:])
    require(q.numel and k.numel, "empty")
    require(not mask or (mask.ndim in (2, 4) and mask.dtype in (q.dtype, torch.float32)))
    return Attention(q, k, v, scale, mask, after=0 if is_causal else None)
