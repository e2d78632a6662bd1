"""Gated activations: `activation(gate) * up`."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..meta.array import Array
from ..meta.declining import require
from ..ops.pointwise.activations import silu, silu_backward
from ..ops.pointwise.gelu import exact_gelu, exact_gelu_backward, tanh_gelu, tanh_gelu_backward
from ..plan.builder import empty
from ..templates.elementwise import elementwise
from .declare import custom_op, require_floats, require_shape, with_shortcut
from .derivatives import with_gradients, without_gradients

FORMULAS = {
    "silu_and_mul": (silu, silu_backward),
    "gelu_and_mul": (exact_gelu, exact_gelu_backward),
    "gelu_tanh_and_mul": (tanh_gelu, tanh_gelu_backward),
}


def silu_and_mul(gate: Tensor, up: Tensor | None = None) -> Tensor:
    """`silu(gate) * up`. Without `up`, the two are the halves of the last dimension of `gate`."""
    return GATED["silu_and_mul"](gate, up)


def gelu_and_mul(gate: Tensor, up: Tensor | None = None, *, approximate: str = "none") -> Tensor:
    """As `silu_and_mul`, with `F.gelu`."""
    if approximate not in ("none", "tanh"):
        raise ValueError(
            f"gems.fused.gelu_and_mul: approximate must be 'none' or 'tanh', not {approximate!r}"
        )
    return GATED["gelu_tanh_and_mul" if approximate == "tanh" else "gelu_and_mul"](gate, up)


@triton.jit
def _product(gate, up, ACTIVATION: tl.constexpr):
    return ACTIVATION(gate) * up


@triton.jit
def _product_gradients(grad, gate, up, ACTIVATION: tl.constexpr, GRADIENT: tl.constexpr):
    return GRADIENT(grad * up, gate), grad * ACTIVATION(gate)


def halves(gate: Array, up: Array | None) -> tuple[Array, Array]:
    require_floats(gate=gate)
    if up:
        require_shape(gate.shape, up=up)
        require(up.dtype == gate.dtype, "gate and up must have one dtype")
        return gate, up
    require(gate.ndim and gate.shape[-1] % 2 == 0, "without up, the last dimension must be even")
    half = gate.shape[-1] // 2
    return gate.narrow(-1, 0, half), gate.narrow(-1, half, half)


def gated(name: str, gate: Array, up: Array | None) -> Array:
    gate, up = halves(gate, up)
    out = empty(gate.shape, gate.dtype)
    elementwise(_product, out, gate, up, FORMULAS[name][0])
    return out


def _fake(gate: Tensor, up: Tensor | None) -> Tensor:
    return gate.new_empty((*gate.shape[:-1], gate.shape[-1] // 2) if up is None else gate.shape)


def _fake_backward(grad: Tensor, gate: Tensor, up: Tensor | None) -> tuple[Tensor, Tensor]:
    return gate.new_empty(gate.shape), gate.new_empty(0 if up is None else gate.shape)


def _declare(name: str) -> Callable[..., Tensor]:
    forward = custom_op(f"{name}(Tensor gate, Tensor? up) -> Tensor", fake=_fake)(
        lambda gate, up: gated(name, gate, up)
    )

    @custom_op(
        f"{name}_backward(Tensor grad, Tensor gate, Tensor? up) -> (Tensor, Tensor)", fake=_fake_backward
    )
    def backward(grad: Array, gate: Array, up: Array | None) -> tuple[Array, Array]:
        grad_gate, grad_up = empty(gate.shape, gate.dtype), empty(gate.shape if up else [0], gate.dtype)
        outputs = halves(grad_gate, up and grad_up)
        elementwise(_product_gradients, outputs, grad, *halves(gate, up), *FORMULAS[name])
        return grad_gate, grad_up

    call_backward = GATED_GRADIENTS[name] = with_shortcut(backward)

    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        gate, up = ctx.saved_tensors
        grad_gate, grad_up = call_backward(grad, gate, up)
        return grad_gate, None if up is None else grad_up

    with_gradients(
        forward, gradients, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
    )
    without_gradients(backward)
    return with_shortcut(forward)


GATED_GRADIENTS: dict[str, Callable[..., tuple[Tensor, Tensor]]] = {}
GATED = {name: _declare(name) for name in FORMULAS}
