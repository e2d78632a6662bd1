"""Layers that norm before each half. The residual addition between the halves joins the second norm."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..fused import add_rms_norm
from . import decoder, norms
from .forwards import can_fuse, stock
from .proofs import Fusion, Unproven, dummy, original, probing, read, the_one_that_agrees

_WORDS = """attention dropout input_layernorm layernorm_after layernorm_before mlp post_attention_layernorm
post_feedforward_layernorm pre_feedforward_layernorm self_attn"""


class _Form(NamedTuple):
    is_sandwich: bool  # Whether each half also has a norm after it, as in Gemma 2 and 3.
    arguments: dict[str, Any]  # Those that the layer hands on to its attention, with their defaults.
    decoding: decoder.Decoding | None


def prove(module: Any) -> Fusion:
    cls = type(module)
    bindings = read(cls, "forward", _WORDS)
    if hasattr(module, "layernorm_before"):
        _probe_encoder(cls)
        return Fusion("add_layer_norm", _encoder_layer, (*bindings, norms.layer_norm_binding()))
    is_sandwich, arguments = _probe_decoder(cls)
    form = _Form(is_sandwich, arguments, decoder.prove(module.self_attn))
    return Fusion("decoder_layer", partial(_decoder_layer, form), tuple(bindings))


def _probe_decoder(cls: type) -> tuple[bool, dict[str, Any]]:
    received: dict[str, Any] = {}

    def attention(*, hidden_states: Tensor, **others: Any) -> tuple[Tensor, None]:
        received.update(others)
        return hidden_states.cos(), None

    with probing() as make:
        layer = dummy(
            cls, input_layernorm=torch.sin, self_attn=attention, post_attention_layernorm=torch.tanh,
            pre_feedforward_layernorm=torch.atan, mlp=torch.exp, post_feedforward_layernorm=torch.sqrt,
        )  # fmt: skip
        x, forward = make(1, 2, 8), original(cls, "forward")[1]
        plain, sandwich = x + x.sin().cos(), x + x.sin().cos().tanh()
        forms = {False: plain + plain.tanh().exp(), True: sandwich + sandwich.atan().exp().sqrt()}
        is_sandwich = the_one_that_agrees(forward(layer, x), forms, "a layer that gems knows")
        defaults, marks = dict(received), {name: object() for name in received}
        forward(layer, x, **marks)
    if received != marks:
        raise Unproven("it changes the arguments for its attention")
    return is_sandwich, defaults


def _decoder_layer(form: _Form, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or not can_fuse(x := args[0]) or _is_checkpointed(self) or _uses_old_name(form, kwargs):
        return stock(self, *args, **kwargs)
    if (
        form.decoding
        and (out := decoder.decode(form.decoding, form.is_sandwich, self, x, kwargs)) is not None
    ):
        return out
    attended = self.self_attn(hidden_states=self.input_layernorm(x), **(form.arguments | kwargs))[0]
    if not form.is_sandwich:
        normed, x = _norm_of_sum(self.post_attention_layernorm, attended, x)
        return x + self.mlp(normed)
    normed, x = _norm_of_sum(self.pre_feedforward_layernorm, self.post_attention_layernorm(attended), x)
    return x + self.post_feedforward_layernorm(self.mlp(normed))


def _is_checkpointed(layer: nn.Module) -> bool:
    """Some versions of transformers checkpoint in a decorator of the class's `forward`."""
    return layer.training and getattr(layer, "gradient_checkpointing", False)


def _uses_old_name(form: _Form, kwargs: dict[str, Any]) -> bool:
    """A decorator of the class's `forward` renames it."""
    return "past_key_values" in kwargs and "past_key_values" not in form.arguments


def _norm_of_sum(module: nn.Module, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    if can_fuse(x, residual) and x.shape == residual.shape:
        norm = norms.rms_norm_of(module, torch.promote_types(x.dtype, residual.dtype))
        if norm:
            return add_rms_norm(x, residual, norm.weight, norm.eps, offset=norm.offset)
    total = residual + x
    return module(total), total


def _probe_encoder(cls: type) -> None:
    with probing() as make:
        layer = dummy(
            cls, layernorm_before=torch.sin, attention=lambda x, mask, scale: (x * mask * scale, None),
            dropout=torch.cos, layernorm_after=torch.tanh, mlp=torch.exp,
        )  # fmt: skip
        x, mask = make(1, 2, 8), make(8)
        total = x + (x.sin() * mask * 3).cos()
        expected = {None: total + total.tanh().exp().cos()}
        the_one_that_agrees(layer.forward(x, mask, scale=3), expected, "a layer that gems knows")


def _encoder_layer(self: Any, /, hidden_states: Tensor, attention_mask: Any = None, **kwargs: Any) -> Tensor:
    if _is_checkpointed(self):
        return stock(self, hidden_states, attention_mask, **kwargs)
    x = self.dropout(self.attention(self.layernorm_before(hidden_states), attention_mask, **kwargs)[0])
    if fused := norms.layer_norm_of_sum(self.layernorm_after, x, hidden_states):
        normed, total = fused
    else:
        normed = self.layernorm_after(total := x + hidden_states)
    return self.dropout(self.mlp(normed)) + total
