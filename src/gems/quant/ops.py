"""The custom ops behind quantised layers."""

from typing import Any, NoReturn

import torch
import triton.language as tl
from torch import Tensor

from ..fused.declare import custom_op, require_indices, with_shortcut
from ..fused.gating import gated
from ..meta.array import Array, coordinate
from ..plan.builder import empty
from ..templates.elementwise import elementwise
from ..templates.operands import Pointer
from .products import LayerInput, format_of
from .unpacking import weight_at


def _project(x: Array, packed: Array, bias: Array | None, outputs: int, inputs: int) -> Array:
    return LayerInput(x, inputs).project(packed, outputs, bias)


_linear = custom_op(
    "quantized_linear(Tensor x, Tensor packed, Tensor? bias, int outputs, int inputs) -> Tensor",
    fake=lambda x, packed, bias, outputs, inputs: x.new_empty((*x.shape[:-1], outputs)),
)(_project)


@custom_op(
    "quantized_gated_mlp(Tensor x, Tensor down, Tensor gate, Tensor up, int width, int hidden, "
    "str activation) -> Tensor",
    fake=lambda x, *rest: x.new_empty(x.shape),
)
def _gated_mlp(
    x: Array, down: Array, gate: Array, up: Array, width: int, hidden: int, activation: str
) -> Array:
    shared = LayerInput(x, width)
    halves = shared.project(gate, hidden), shared.project(up, hidden)
    return _project(gated(activation, *halves), down, None, width, hidden)


def _fake_embedding(indices: Tensor, packed: Tensor, count: int, width: int, dtype: torch.dtype) -> Tensor:
    return packed.new_empty((*indices.shape, width), dtype=dtype)


@custom_op(
    "quantized_embedding(Tensor indices, Tensor packed, int count, int width, ScalarType dtype) -> Tensor",
    fake=_fake_embedding,
    invalid="index out of range",
)
def _embedding(indices: Array, packed: Array, count: int, width: int, dtype: torch.dtype) -> Array:
    require_indices(indices=indices)
    format, out = format_of(packed, count, width), empty((*indices.shape, width), dtype)
    elementwise(
        weight_at, out, indices.unsqueeze(-1), coordinate(out.shape, -1), Pointer(packed), count, width,
        tl.constexpr(format.bits), tl.constexpr(format.group),
    )  # fmt: skip
    return out


def _refuse_training(ctx: Any, *grads: Any) -> NoReturn:
    raise NotImplementedError(
        "a layer that gems.quantize has changed has no gradients; train the model first, then quantise it"
    )


for _overload in (_linear, _gated_mlp):
    torch.library.register_autograd(_overload, _refuse_training)
linear, gated_mlp, embedding = map(with_shortcut, (_linear, _gated_mlp, _embedding))
