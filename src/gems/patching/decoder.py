"""The forward pass of a patched decoder layer, which takes three steps when a CPU decodes one sequence.

The layer's modules are then not called. So its own `forward` runs wherever that could be noticed: with a
hook, an adapter, another kind of cache or attention, or an argument that is not known here.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..interop.torch_internals import attention_implementation, children_of, has_hooks, parameters_of
from ..quant.decoder import after_attention, before_attention
from ..quant.layers import QuantizedLinear
from . import layers, rotation

# transformers has renamed the cache, and dropped its positions.
_KNOWN_ARGUMENTS = {
    "attention_mask", "position_embeddings", "position_ids", "use_cache", "cache", "past_key_values",
    "cache_position",
}  # fmt: skip
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")


def decoder_layer(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
    is_usual = not (args or torch.compiler.is_compiling()) and kwargs.keys() <= _KNOWN_ARGUMENTS
    is_decoding = is_usual and layers.is_decoding_on_cpu(hidden_states)
    out = _decode(children_of(self), hidden_states, kwargs) if is_decoding else None
    return type(self).forward(self, hidden_states, *args, **kwargs) if out is None else out


def _decode(parts: dict[str, Any], x: Tensor, arguments: dict[str, Any]) -> Tensor | None:
    """None, with nothing changed, if the layer must run module by module."""
    attention, mlp = parts["self_attn"], parts["mlp"]
    cache: Any = arguments.get("cache", arguments.get("past_key_values"))
    mask = arguments.get("attention_mask")
    first_norm, second_norm = _norm(parts["input_layernorm"], x), _norm(parts["post_attention_layernorm"], x)
    if not (
        first_norm
        and second_norm
        and type(cache).__name__ == "DynamicCache"
        and (mask is None or mask.shape[1:-1] == (1, 1))
        and _patched_with(attention) is rotation.attention
        and _patched_with(mlp) is layers.mlp
        and attention_implementation(attention.config) == "sdpa"
        and not (attention.training and attention.attention_dropout)
    ):
        return None
    children = children_of(attention) | children_of(mlp)
    linears = [_weight_and_bias(children[name]) for name in _PROJECTIONS]
    if None in linears:
        return None
    (q, k, v, o, gate, up, down), biases = zip(*linears, strict=True)
    if any(each is not None for each in biases[3:]):  # The residuals take their place.
        return None

    group = attention.num_key_value_groups
    key_heads = children["q_proj"].out_features // attention.head_dim // group
    query, key, value = before_attention(
        x, *arguments["position_embeddings"], *first_norm, q, k, v, *biases[:3], key_heads, group
    )
    keys, values = cache.update(key, value, attention.layer_idx)
    attended = F.scaled_dot_product_attention(query, keys, values, mask, scale=attention.scaling)
    hidden, activation = children["up_proj"].out_features, mlp.forward.args[0]
    return after_attention(x, attended, o, *second_norm, gate, up, down, hidden, activation)


def _patched_with(module: nn.Module) -> Any:
    """The function that `gems.patch` gave a module without hooks."""
    return None if has_hooks(module) else getattr(module.forward, "func", None)


def _weight_and_bias(linear: nn.Module) -> Any:
    """None if the layer must be called."""
    forward, own = vars(linear).get("forward"), parameters_of(linear)
    if has_hooks(linear) or (forward and getattr(forward, "func", None) is not layers.projection):
        return None
    if type(linear) is QuantizedLinear:
        return own["packed_weight"], own["bias"]
    is_plain = type(linear) is nn.Linear and type(own.get("weight")) is nn.Parameter and "bias" in own
    return (own["weight"], own["bias"]) if is_plain else None


def _norm(norm: Any, x: Tensor) -> tuple[Tensor, float, float] | None:
    """The weight, the epsilon and the offset."""
    forward, weight = _patched_with(norm), parameters_of(norm).get("weight")
    if weight is None or weight.dtype != x.dtype:
        return None
    if forward is layers.llama_norm:
        return weight, norm.variance_epsilon, 0.0
    return (weight, norm.eps, 1.0) if forward is layers.gemma_norm else None
