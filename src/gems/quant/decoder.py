"""A Llama-like decoder layer for one token, as one op before its attention and one after.

A small model's layer takes less time to compute than to call module by module. Each weight may be packed or
plain. Attention is left out because its length, and so its plan, changes with every token.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..fused import projections
from ..fused.declare import custom_op, with_native_entry
from ..fused.gating import gated
from ..fused.norms import plan_rms_norm
from ..fused.rotary import plan_rotary_embedding
from ..language.combiners import plus
from ..meta.array import Array
from ..meta.declining import require
from ..templates.copying import reshape
from ..templates.elementwise import elementwise
from .products import LayerInput


class _Linear(NamedTuple):
    weight: Array
    outputs: int
    bias: Array | None = None


def _project(x: Array, *layers: _Linear) -> Iterator[Array]:
    shared = None
    for weight, outputs, bias in layers:
        if weight.dtype == torch.int32:
            shared = shared or LayerInput(x, x.shape[-1])
            yield shared.project(weight, outputs, bias)
        else:
            require(
                weight.shape[:1] == (outputs,), "a weight of shape {} needs {} rows", weight.shape, outputs
            )
            yield projections.project(x, weight, bias)


def _vector(x: Array) -> Array:
    require(x.ndim and x.numel == x.shape[-1], "takes one token, not a shape of {}", x.shape)
    return reshape(x, x.numel)


def _fake_heads(x: Tensor, cos: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, key_heads, group = rest
    return tuple(x.new_empty((1, key_heads, rows, cos.shape[-1])) for rows in (group, 1, 1))


@custom_op(
    "before_attention(Tensor x, Tensor cos, Tensor sin, Tensor norm, float eps, float offset, Tensor q, "
    "Tensor k, Tensor v, Tensor? q_bias, Tensor? k_bias, Tensor? v_bias, Tensor? q_norm, Tensor? k_norm, "
    "int key_heads, int group) -> (Tensor, Tensor, Tensor)",
    fake=_fake_heads,
)
def _before_attention(
    x: Array, cos: Array, sin: Array, norm: Array, eps: float, offset: float, q: Array, k: Array, v: Array,
    q_bias: Array | None, k_bias: Array | None, v_bias: Array | None, q_norm: Array | None,
    k_norm: Array | None, key_heads: int, group: int,
) -> tuple[Array, ...]:  # fmt: skip
    """The rotated queries and key, and the value, as (1, key heads, rows, head size).

    The `group` of heads that share a key are the rows of one query, so that attention reads that key once.
    """
    cos, sin = _vector(cos), _vector(sin)
    size, normed = cos.numel, plan_rms_norm(_vector(x), None, norm, eps, offset)[0]
    layers = (
        _Linear(q, key_heads * group * size, q_bias),
        _Linear(k, key_heads * size, k_bias),
        _Linear(v, key_heads * size, v_bias),
    )
    query, key, value = (
        each.view(1, key_heads, rows, size)
        for each, rows in zip(_project(normed, *layers), (group, 1, 1), strict=True)
    )
    query = plan_rms_norm(query, None, q_norm, eps, offset)[0] if q_norm else query
    key = plan_rms_norm(key, None, k_norm, eps, offset)[0] if k_norm else key
    return *plan_rotary_embedding(query, key, cos, sin, None, False, False), value


@custom_op(
    "after_attention(Tensor x, Tensor attended, Tensor o, Tensor norm, float eps, float offset, Tensor gate, "
    "Tensor up, Tensor down, Tensor? o_norm, Tensor? down_norm, int hidden, str activation) -> Tensor",
    fake=lambda x, *rest: x.new_empty(x.shape),
)
def _after_attention(
    x: Array, attended: Array, o: Array, norm: Array, eps: float, offset: float, gate: Array, up: Array,
    down: Array, o_norm: Array | None, down_norm: Array | None, hidden: int, activation: str,
) -> Array:  # fmt: skip
    """The layer's result."""

    def close_half(inner: Array, weight: Array, own_norm: Array | None, residual: Array) -> Array:
        """The residual is added as a bias, unless a norm comes between."""
        (out,) = _project(inner, _Linear(weight, x.numel, None if own_norm else residual))
        if own_norm:
            elementwise(plus, out, plan_rms_norm(out, None, own_norm, eps, offset)[0], residual)
        return out

    residual = close_half(reshape(attended, attended.numel), o, o_norm, _vector(x))
    normed = plan_rms_norm(residual, None, norm, eps, offset)[0]
    halves = _project(normed, _Linear(gate, hidden), _Linear(up, hidden))
    return close_half(gated(activation, *halves), down, down_norm, residual).view(*x.shape)


before_attention, after_attention = map(with_native_entry, (_before_attention, _after_attention))
