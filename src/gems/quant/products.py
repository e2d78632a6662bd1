"""Plans the products of one input with packed weights."""

import math

import torch
import triton.language as tl

from ..fused.declare import require_shape
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import name_of
from ..ops.quantized.eight_bits import ACTIVATIONS
from ..ops.quantized.matmul import Epilogue, Weights, quantized_matmul, strided, tiles_for
from ..plan.builder import empty
from ..plan.launch import launch
from ..templates.copying import reshape
from .group_product import ONE, packed_group_product
from .packing import FORMATS, Format
from .row_product import multiply_rows, terms_of
from .unpacking import read_packed


def format_of(packed: Array, outputs: int, inputs: int) -> Format:
    fitting = [each for each in FORMATS.values() if packed.shape == each.packed_shape(outputs, inputs)]
    is_packed = fitting and packed.dtype == torch.int32 and packed.is_contiguous
    require(is_packed, f"the weight is not a packed one of {outputs} outputs and {inputs} inputs")
    return fitting[0]


class LayerInput:
    """Layers that take the same input share the work of preparing it."""

    def __init__(self, x: Array, inputs: int) -> None:
        require(x.dtype in ACTIVATIONS, f"the input must be fp32, fp16 or bf16, not {name_of(x.dtype)}")
        require(x.shape[-1:] == (inputs,), "an input of shape {} does not fit {} features", x.shape, inputs)
        self._leading, self._rows = x.shape[:-1], reshape(x, math.prod(x.shape[:-1]), inputs)
        self._terms: dict[Format, Array] = {}

    def project(self, packed: Array, outputs: int, bias: Array | None = None) -> Array:
        require_shape((outputs,), bias=bias)
        x, result = self._rows, empty((*self._leading, outputs), self._rows.dtype)
        format, out = format_of(packed, outputs, x.shape[1]), result.view(x.shape[0], outputs)
        operands = packed, tl.constexpr(format.bits), tl.constexpr(format.group)
        weights = Weights(f"packed_{format.name}", read_packed, operands, k_axis=0)

        config = tiles_for(out, x, weights)
        if "BLOCK_M" in config:
            quantized_matmul(out, x, weights, Epilogue(bias=bias))
        elif "GROUPS" in config:
            launch(
                packed_group_product, x.shape[0] * packed.shape[0], strided(out),
                Epilogue(bias=bias).arguments(out), x, x.strides, packed, *out.shape, x.shape[1], ONE,
                x.shape[1] % format.group == 0, format.bits, format.group, **config,
            )  # fmt: skip
        else:
            if format not in self._terms:
                self._terms[format] = terms_of(x, format)
            multiply_rows(out, self._terms[format], packed, format, Epilogue(bias=bias), config["BANDS"])
        return result
