"""The experts of a mixture, stored as one tensor for all gates and ups, and one for all downs."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..fused import mixture_of_experts
from ..fused.experts import ACTIVATIONS
from ..interop.torch_internals import experts_implementation
from .forwards import can_fuse, stock
from .mlp import Activation, prove_activation
from .proofs import Fusion, dummy, original, probing, read, the_one_that_agrees

_WORDS = """act_fn chunk down_proj dtype F functional gate_up_proj greater index_add_ linear nn no_grad
nonzero num_experts one_hot permute sum to torch where zeros_like"""
# transformers' own ways to compute what the class's `forward` does.
_IMPLEMENTATIONS = (None, "auto", "eager", "grouped_mm", "batched_mm")
_ACTIVATION_OF_OP = {op: name for name, op in ACTIVATIONS.items()}


def prove(module: nn.Module) -> Fusion:
    cls = type(module)
    bindings = read(cls, "forward", _WORDS)
    if hasattr(cls, "_apply_gate"):  # The other implementations call it.
        bindings.append(original(cls, "_apply_gate", defined_as="_default_apply_gate")[0])
    with probing() as make:
        x, weights, gate_up, down = make(3, 4), make(3, 2), make(3, 10, 4) / 2, make(3, 4, 5) / 2
        chosen = torch.tensor([[0, 2], [1, 0], [2, 1]])
        gate, up = (gate_up[chosen] @ x[:, None, :, None]).chunk(2, -2)
        expected = ((down[chosen] @ (F.silu(gate) * up))[..., 0] * weights[..., None]).sum(1)
        experts = dummy(cls, num_experts=3, gate_up_proj=gate_up, down_proj=down, act_fn=F.silu)
        found = original(cls, "forward")[1](experts, x, chosen, weights)
        the_one_that_agrees(found, {None: expected}, "a mixture of gated MLPs")
    activation, of_activation = prove_activation(module)
    return Fusion("mixture_of_experts", partial(_experts, activation), (*bindings, *of_activation))


def _experts(activation: Activation, self: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    if len(args) == 3 and not kwargs and activation.is_still_in(self):
        (x, chosen, weights), matrices = args, (self.gate_up_proj, self.down_proj)
        is_alike = all(each.dtype == x.dtype for each in matrices) or torch.is_autocast_enabled(x.device.type)
        is_known = experts_implementation(self) in _IMPLEMENTATIONS
        if can_fuse(x, weights, *matrices) and is_alike and is_known and x.ndim == 2:
            name = _ACTIVATION_OF_OP[activation.op]
            return mixture_of_experts(x, chosen, weights, *matrices, activation=name).to(x.dtype)
    return stock(self, *args, **kwargs)
