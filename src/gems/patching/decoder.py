"""A patched decoder layer in three steps, for when a CPU decodes one sequence.

The layer's modules are then not called. So it goes module by module wherever that could be noticed: with a
hook, an adapter, another kind of cache or attention, or an argument that is not known here.
"""

import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..interop.torch_internals import attention_implementation, children_of, has_hub_kernels
from ..quant.decoder import after_attention, before_attention
from . import linear, mlp, rotation
from .forwards import fusion_of, is_decoding_on_cpu
from .norms import Norm, rms_norm_of
from .proofs import Unproven, dummy, module_of, original, probing, read, the_one_that_agrees

_WORDS = """attention_dropout config contiguous get_interface getattr head_dim k_norm k_proj layer_idx o_proj
q_norm q_proj reshape scaling shape sliding_window training transpose update v_proj view
_attn_implementation"""
_REGISTRY = "ALL_ATTENTION_FUNCTIONS"
# transformers has renamed the cache, and dropped its positions.
_KNOWN_ARGUMENTS = {
    "attention_mask", "position_embeddings", "position_ids", "use_cache", "cache", "past_key_values",
    "cache_position",
}  # fmt: skip
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
_SANDWICH = ("pre_feedforward_layernorm", "post_feedforward_layernorm")


class Decoding(NamedTuple):
    attention: Any  # Its class.
    norms_heads: bool  # Whether each query and key has an RMS norm, as in Qwen3 and Gemma 3.
    home: str  # The Python module of its `forward`.


def prove(attention: nn.Module) -> Decoding | None:
    """None unless the attention is just projections, Llama's rotation, a cache and SDPA."""
    cls = type(attention)
    try:
        read(cls, "forward", _WORDS, unread=(rotation.NAME, _REGISTRY, "eager_attention_forward"))
        forward = original(cls, "forward")[1]
        return Decoding(cls, _probe(cls, forward), module_of(forward).__name__)
    except Unproven:
        return None


def _probe(cls: type, forward: Any) -> bool:
    with probing() as make:
        x, cos, sin, past_k, past_v = make(1, 1, 8), make(1, 1, 4), make(1, 1, 4), *make(2, 1, 1, 3, 4)
        mask = make(1, 1, 1, 4)

        def update(k: Tensor, v: Tensor, *others: Any, **named: Any) -> tuple[Tensor, Tensor]:
            return torch.cat([past_k, k], 2), torch.cat([past_v, v], 2)

        def rotated(heads: Tensor) -> Tensor:
            return heads * cos + rotation.turned_halves(heads) * sin

        def expected(q: Tensor, k: Tensor) -> Tensor:
            keys, values = update(rotated(k.view(1, 1, 1, 4)), x[..., 4:].view(1, 1, 1, 4))
            scores = rotated(q.view(1, 1, 2, 4)) @ keys.mT * 0.3 + mask
            return (scores.softmax(-1) @ values).view(1, 1, 8).tanh()

        attention = dummy(
            cls, q_proj=torch.sin, k_proj=lambda x: x[..., :4], v_proj=lambda x: x[..., 4:],
            o_proj=torch.tanh, q_norm=torch.cos, k_norm=torch.atan, head_dim=4, scaling=0.3,
            num_key_value_groups=2, layer_idx=0, is_causal=True, sliding_window=None, training=False,
            config=SimpleNamespace(_attn_implementation="sdpa"),
        )  # fmt: skip
        found = forward(attention, x, (cos, sin), mask, SimpleNamespace(update=update))[0]
        forms = {False: expected(x.sin(), x[..., :4]), True: expected(x.sin().cos(), x[..., :4].atan())}
        return the_one_that_agrees(found, forms, "plain attention")


def decode(
    proof: Decoding, is_sandwich: bool, layer: nn.Module, x: Tensor, arguments: dict[str, Any]
) -> Tensor | None:
    """None, with nothing changed, if the layer must run module by module."""
    if torch.compiler.is_compiling() or not is_decoding_on_cpu(x) or not arguments.keys() <= _KNOWN_ARGUMENTS:
        return None
    parts, mask = children_of(layer), arguments.get("attention_mask")
    attention, activation = parts["self_attn"], mlp.gated_op_of(parts["mlp"])
    cache: Any = arguments.get("cache", arguments.get("past_key_values"))
    cos, sin = arguments["position_embeddings"]
    if not (
        activation
        and type(cache).__name__ == "DynamicCache"
        and (mask is None or mask.shape[1:-1] == (1, 1))
        and _is_plain_sdpa(attention, proof)
        and cos.numel() == attention.head_dim
    ):
        return None

    children = children_of(attention) | children_of(parts["mlp"])
    linears: Any = [linear.weights_of(children[name]) for name in _PROJECTIONS]
    outer = _norms(parts, x, "input_layernorm", "post_attention_layernorm", *_SANDWICH * is_sandwich)
    of_heads = _norms(children, x, "q_norm", "k_norm") if proof.norms_heads else []
    if None in linears or outer is None or of_heads is None:
        return None
    (q, k, v, o, gate, up, down), biases = zip(*linears, strict=True)
    first = outer[0]
    if any(each is not None for each in biases[3:]):  # The residuals take their place.
        return None
    if any(each[1:] != first[1:] for each in outer + of_heads):  # The ops take one epsilon and offset.
        return None

    group = attention.num_key_value_groups
    key_heads = children["q_proj"].out_features // attention.head_dim // group
    q_norm, k_norm = [each.weight for each in of_heads] or (None, None)
    query, key, value = before_attention(
        x, cos, sin, *first, q, k, v, *biases[:3], q_norm, k_norm, key_heads, group
    )
    keys, values = cache.update(key, value, attention.layer_idx)
    attended = F.scaled_dot_product_attention(query, keys, values, mask, scale=attention.scaling)
    second, closing = (
        (outer[2], (outer[1].weight, outer[3].weight)) if is_sandwich else (outer[1], (None, None))
    )
    hidden = children["up_proj"].out_features
    return after_attention(x, attended, o, *second, gate, up, down, *closing, hidden, activation)


def _is_plain_sdpa(attention: Any, proof: Decoding) -> bool:
    """While the attention's own patch holds, its code and its rotation's are still those that were proved."""
    if type(attention) is not proof.attention or not fusion_of(attention) or has_hub_kernels(attention):
        return False
    sdpa = getattr(sys.modules[proof.home], _REGISTRY)["sdpa"]
    return (
        attention_implementation(attention.config) == "sdpa"
        and getattr(sdpa, "__globals__", {}).get("__name__") == "transformers.integrations.sdpa_attention"
        and not (attention.training and attention.attention_dropout)
    )


def _norms(modules: dict[str, Any], x: Tensor, *names: str) -> list[Norm] | None:
    found: Any = [rms_norm_of(modules[name], x.dtype) for name in names]
    return None if any(each is None for each in found) else found
