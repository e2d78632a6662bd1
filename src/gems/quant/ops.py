"""The custom ops behind quantised layers."""

import math
from typing import Any, NoReturn

import torch
import triton.language as tl
from torch import Tensor

from ..fused.declare import custom_op, require_indices, require_shape, with_shortcut
from ..fused.gating import gated
from ..meta.array import Array, coordinate
from ..meta.declining import require
from ..meta.dtypes import name_of
from ..ops.quantized.eight_bits import ACTIVATIONS
from ..ops.quantized.matmul import Epilogue, Weights, quantized_matmul, tiles_for
from ..plan.builder import empty
from ..templates.copying import reshape
from ..templates.elementwise import elementwise
from ..templates.operands import Pointer
from .packing import FORMATS, Format
from .row_product import multiply_rows
from .unpacking import read_packed, weight_at


def _format_of(packed: Array, outputs: int, inputs: int) -> Format:
    fitting = [each for each in FORMATS.values() if packed.shape == each.packed_shape(outputs, inputs)]
    is_packed = fitting and packed.dtype == torch.int32 and packed.is_contiguous
    require(is_packed, f"the weight is not a packed one of {outputs} outputs and {inputs} inputs")
    return fitting[0]


def _project(x: Array, packed: Array, bias: Array | None, outputs: int, inputs: int) -> Array:
    require(x.dtype in ACTIVATIONS, f"the input must be fp32, fp16 or bf16, not {name_of(x.dtype)}")
    require(x.shape[-1:] == (inputs,), f"an input of shape {x.shape} does not fit {inputs} features")
    require_shape((outputs,), bias=bias)
    format, rows = _format_of(packed, outputs, inputs), math.prod(x.shape[:-1])
    result = empty((*x.shape[:-1], outputs), x.dtype)
    out, x, epilogue = result.view(rows, outputs), reshape(x, rows, inputs), Epilogue(bias=bias)
    operands = packed, tl.constexpr(format.bits), tl.constexpr(format.group)
    weights = Weights(f"packed_{format.name}", read_packed, operands, k_axis=0)

    config = tiles_for(out, x, weights)
    if "BLOCK_M" in config:
        quantized_matmul(out, x, weights, epilogue)
    else:
        multiply_rows(out, x, packed, format, epilogue, config["BANDS"])
    return result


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
    halves = (_project(x, each, None, hidden, width) for each in (gate, up))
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
    format, out = _format_of(packed, count, width), empty((*indices.shape, width), dtype)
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
