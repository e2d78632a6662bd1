"""The quantised modules. A module becomes one by a change of class, so it keeps its hooks and its places."""

from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from ..fused.declare import autocast
from ..interop.torch_internals import parameters_of
from . import ops
from .packing import Format

_CONV1D = "transformers.pytorch_utils.Conv1D"


def is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is (inputs, outputs)."""
    return f"{type(module).__module__}.{type(module).__qualname__}" == _CONV1D


def matrix_of(module: Any) -> Tensor:
    """The weight of a module that can be quantised, as (outputs, inputs)."""
    return module.weight.T if is_conv1d(module) else module.weight


class QuantizedModule(nn.Module):
    packed_weight: nn.Parameter  # Unlike a buffer, a parameter stays shared when the model moves.
    dtype_marker: Tensor  # Empty. It follows `model.to(dtype)`, which leaves the packed words alone.
    format: Format
    matrix_shape: tuple[int, int]
    is_transposed: bool

    def __init__(self) -> NoReturn:
        raise TypeError("gems.quantize makes these modules")

    @property
    def weight(self) -> Tensor:
        """A dequantised copy, for code that reads a layer's weight and does not call the layer."""
        rows = self.rows(torch.arange(self.matrix_shape[0], device=self.packed_weight.device))
        return rows.T if self.is_transposed else rows

    def rows(self, indices: Tensor) -> Tensor:
        return ops.embedding(indices, self.packed_weight, *self.matrix_shape, self.dtype_marker.dtype)

    def extra_repr(self) -> str:
        return f"{self.format.name}, shape={self.matrix_shape}"


class QuantizedLinear(QuantizedModule):
    def forward(self, input: Tensor) -> Tensor:
        own = parameters_of(self)
        return ops.linear(*autocast(input), own["packed_weight"], own["bias"], *self.matrix_shape)


class QuantizedEmbedding(QuantizedModule):
    def forward(self, input: Tensor) -> Tensor:
        return self.rows(input)


def convert(module: Any, packed: nn.Parameter, format: Format) -> None:
    """Gives a linear layer or an embedding this weight in place of its own."""
    matrix = matrix_of(module)
    module.format, module.matrix_shape, module.is_transposed = format, tuple(matrix.shape), is_conv1d(module)
    del module.weight
    module.packed_weight = packed
    module.register_buffer("dtype_marker", packed.new_empty(0, dtype=matrix.dtype), persistent=False)
    module.__class__ = QuantizedEmbedding if type(module) is nn.Embedding else QuantizedLinear
