"""Gated MLPs, with a layer each for gate and up, or with one for both."""

from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..fused.projections import gated_mlp
from ..interop.torch_internals import children_of
from ..quant import ops as quantized
from ..quant.layers import QuantizedLinear
from . import linear
from .down_projection import project_down
from .forwards import can_fuse, fusion_of, is_decoding_on_cpu, is_untouched, stock
from .proofs import Binding, Fusion, Unproven, dummy, probing, read, the_one_that_agrees

_WORDS = "act_fn activation_fn chunk down_proj gate_proj gate_up_proj up_proj"
_ACTIVATION_WORDS = "F act approximate functional gelu inplace math nn pi pow silu sqrt tanh torch"


class Activation(NamedTuple):
    attribute: str
    cls: type[nn.Module]
    op: str

    def is_still_in(self, module: nn.Module) -> bool:
        activation = getattr(module, self.attribute)
        return type(activation) is self.cls and is_untouched(activation)


def prove_activation(module: nn.Module) -> tuple[Activation, list[Binding]]:
    attribute = "act_fn" if hasattr(module, "act_fn") else "activation_fn"
    if not isinstance(activation := getattr(module, attribute, None), nn.Module):
        raise Unproven("its activation is no module")
    bindings = read(type(activation), "forward", _ACTIVATION_WORDS)
    with probing() as make:
        x = torch.cat([3 * make(64), 100 * make(8)])
        gates = {
            "silu_and_mul": F.silu(x),
            "gelu_and_mul": F.gelu(x),
            "gelu_tanh_and_mul": F.gelu(x, approximate="tanh"),
        }
        op = the_one_that_agrees(stock(activation, x.clone()), gates, "SiLU or GELU")
    return Activation(attribute, type(activation), op), bindings


def prove(module: nn.Module) -> Fusion:
    bindings = read(type(module), "forward", _WORDS)
    with probing() as make:
        x = make(3, 8)
        mlp = dummy(
            type(module), gate_proj=torch.sin, up_proj=torch.cos, down_proj=torch.tanh, act_fn=torch.exp,
            activation_fn=torch.exp, gate_up_proj=lambda x: torch.cat([x.atan(), x.cos()], -1),
        )  # fmt: skip
        forms = {
            _with_two_layers: (x.sin().exp() * x.cos()).tanh(),
            _with_one_layer: (x.atan().exp() * x.cos()).tanh(),
        }
        forward = the_one_that_agrees(mlp.forward(x), forms, "a gated MLP")
    activation, of_activation = prove_activation(module)
    return Fusion(activation.op, partial(forward, activation), (*bindings, *of_activation, linear.binding()))


def _with_one_layer(activation: Activation, self: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    if len(args) != 1 or kwargs or not activation.is_still_in(self):
        return stock(self, *args, **kwargs)
    both = self.gate_up_proj(args[0])
    if can_fuse(both):
        return project_down(self.down_proj, activation.op, both, None)
    gate, up = both.chunk(2, -1)
    return self.down_proj(getattr(self, activation.attribute)(gate) * up)


def _with_two_layers(activation: Activation, self: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    if len(args) != 1 or kwargs or not activation.is_still_in(self):
        return stock(self, *args, **kwargs)
    (x,) = args
    if (
        can_fuse(x)
        and is_decoding_on_cpu(x)
        and (out := _decoded(children_of(self), x, activation.op)) is not None
    ):
        return out
    gate, up = self.gate_proj(x), self.up_proj(x)
    if can_fuse(gate, up) and (gate.shape, gate.dtype) == (up.shape, up.dtype):
        return project_down(self.down_proj, activation.op, gate, up)
    return self.down_proj(getattr(self, activation.attribute)(gate) * up)


def _decoded(children: dict[str, Any], x: Tensor, op: str) -> Tensor | None:
    layers = [children[name] for name in ("down_proj", "gate_proj", "up_proj")]
    matrices = [each.matrix for each in map(linear.weights_of, layers) if each and each.bias is None]
    if len(matrices) < len(layers):
        return None
    if all(type(each) is QuantizedLinear for each in layers):
        return quantized.gated_mlp(x, *matrices, *layers[0].matrix_shape, op)
    return gated_mlp(x, *matrices, op) if all(each.dtype == x.dtype for each in matrices) else None


def gated_op_of(module: nn.Module) -> str | None:
    """That of a patched MLP of three layers, if the MLP need not be called."""
    forward: Any = (fusion := fusion_of(module)) and fusion.forward
    if getattr(forward, "func", None) is not _with_two_layers:
        return None
    (activation,) = forward.args
    return activation.op if activation.is_still_in(module) else None
