"""The last layer of a gated MLP in training. Its input is computed again for the backward pass, not kept."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ..fused.gating import GATED, GATED_GRADIENTS
from ..interop.torch_internals import is_under_functorch
from . import linear


def project_down(layer: nn.Module, op: str, gate: Tensor, up: Tensor | None) -> Tensor:
    """`layer(GATED[op](gate, up))`. A compiler decides for itself what to keep."""
    is_eager = not (torch.compiler.is_compiling() or is_under_functorch() or torch.jit.is_tracing())
    weights = linear.weights_of(layer) if is_eager and torch.is_grad_enabled() else None
    weight = weights.matrix if weights and weights.bias is None else None
    if weight is not None and weight.requires_grad and not torch.is_autocast_enabled(gate.device.type):
        return _Recomputed.apply(gate, up, weight, op)
    return layer(GATED[op](gate, up))


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor | None, weight: Tensor, op: str) -> Tensor:
        ctx.save_for_backward(gate, up, weight)
        ctx.op = op
        return F.linear(GATED[op](gate, up), weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gate, up, weight = ctx.saved_tensors
        outputs, inputs = weight.shape
        grad_weight = grad.reshape(-1, outputs).T @ GATED[ctx.op](gate, up).view(-1, inputs)
        grad_gate, grad_up = GATED_GRADIENTS[ctx.op](grad @ weight, gate, up)
        return grad_gate, None if up is None else grad_up, grad_weight, None
