"""The forward passes of patched norms and MLPs."""

from typing import Any

from torch import Tensor

from ..fused import gelu_and_mul, rms_norm, silu_and_mul


def llama_norm(self: Any, hidden_states: Tensor) -> Tensor:
    weight = self.weight
    if weight.dtype != hidden_states.dtype:  # The result is then promoted.
        return weight * rms_norm(hidden_states, None, self.variance_epsilon)
    return rms_norm(hidden_states, weight, self.variance_epsilon)


def gemma_norm(self: Any, x: Tensor) -> Tensor:
    return rms_norm(x, self.weight, self.eps, offset=1.0)


def silu_mlp(self: Any, x: Tensor) -> Tensor:
    return self.down_proj(silu_and_mul(self.gate_proj(x), self.up_proj(x)))


def gelu_mlp(self: Any, x: Tensor) -> Tensor:
    return self.down_proj(gelu_and_mul(self.gate_proj(x), self.up_proj(x)))


def tanh_gelu_mlp(self: Any, x: Tensor) -> Tensor:
    return self.down_proj(gelu_and_mul(self.gate_proj(x), self.up_proj(x), approximate="tanh"))
