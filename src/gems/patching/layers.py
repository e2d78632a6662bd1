"""The forward passes of patched norms, MLPs and projections."""

from typing import Any

import torch
from torch import Tensor, nn

from ..fused import rms_norm
from ..fused.gating import GATED
from ..fused.projections import gated_mlp, linear
from ..interop.torch_internals import children_of, has_hooks, parameters_of
from ..quant import ops as quantized
from ..quant.layers import QuantizedLinear


def llama_norm(self: Any, hidden_states: Tensor) -> Tensor:
    weight = self.weight
    if weight.dtype != hidden_states.dtype:  # The result is then promoted.
        return weight * rms_norm(hidden_states, None, self.variance_epsilon)
    return rms_norm(hidden_states, weight, self.variance_epsilon)


def gemma_norm(self: Any, x: Tensor) -> Tensor:
    return rms_norm(x, self.weight, self.eps, offset=1.0)


def mlp(activation: str, self: Any, x: Tensor) -> Tensor:
    if is_decoding_on_cpu(x):
        children = children_of(self)
        layers = children["down_proj"], children["gate_proj"], children["up_proj"]
        if all(is_plain_linear(each) and parameters_of(each)["bias"] is None for each in layers):
            return gated_mlp(x, *[parameters_of(each)["weight"] for each in layers], activation)
        if all(_is_plain_quantized(each) and parameters_of(each)["bias"] is None for each in layers):
            packed = [parameters_of(each)["packed_weight"] for each in layers]
            return quantized.gated_mlp(x, *packed, *layers[0].matrix_shape, activation)
    return self.down_proj(GATED[activation](self.gate_proj(x), self.up_proj(x)))


def projection(self: Any, input: Tensor) -> Tensor:
    own = parameters_of(self)
    if is_decoding_on_cpu(input) and type(own.get("weight")) is nn.Parameter and "bias" in own:
        return linear(input, own["weight"], own["bias"])
    return type(self).forward(self, input)  # The layer may have been quantised since it was patched.


def is_plain_linear(layer: nn.Module) -> bool:
    """Adapters, quantised or sharded weights and hooks need the layer to be called."""
    return (
        type(layer) is nn.Linear
        and type(parameters_of(layer).get("weight")) is nn.Parameter
        and "forward" not in layer.__dict__
        and not has_hooks(layer)
    )


def _is_plain_quantized(layer: nn.Module) -> bool:
    return type(layer) is QuantizedLinear and "forward" not in layer.__dict__ and not has_hooks(layer)


def is_decoding_on_cpu(x: Tensor) -> bool:
    return (
        not torch.is_grad_enabled()
        and x.is_cpu
        and x.numel() == x.shape[-1]
        and not torch.is_autocast_enabled("cpu")
    )
