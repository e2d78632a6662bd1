"""Linear layers, whose weights other recipes use directly, and which a CPU decodes without `F.linear`."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from ..fused.projections import linear
from ..interop.torch_internals import parameters_of
from ..quant.layers import QuantizedLinear
from .forwards import can_fuse, fusion_of, is_decoding_on_cpu, is_untouched, stock
from .proofs import Binding, Fusion, original


class Weights(NamedTuple):
    matrix: Tensor  # Packed, if the layer is quantised.
    bias: Tensor | None


def binding() -> Binding:
    """Whoever uses a linear layer's weights in its place relies on this."""
    return original(nn.Linear, "forward")[0]


def prove(module: nn.Module) -> Fusion:
    return Fusion("linear", projection, (binding(),))


def projection(self: Any, input: Tensor) -> Tensor:
    weights = _own_weights(self)  # The layer may have been quantised since it was patched.
    if not (weights and type(self) is nn.Linear and can_fuse(input, weights.matrix)):
        return stock(self, input)
    fits = is_decoding_on_cpu(input) and (input.dtype, input.shape[-1]) == (
        weights.matrix.dtype,
        self.in_features,
    )
    return linear(input, *weights) if fits else stock(self, input)


def weights_of(layer: nn.Module) -> Weights | None:
    """None if the layer must be called: it has an adapter, a hook or sharded weights."""
    return _own_weights(layer) if is_untouched(layer) or fusion_of(layer) else None


def _own_weights(layer: nn.Module) -> Weights | None:
    own = parameters_of(layer)
    if type(layer) is QuantizedLinear and "packed_weight" in own:
        return Weights(own["packed_weight"], own["bias"])
    is_plain = type(layer) is nn.Linear and type(own.get("weight")) is nn.Parameter and "bias" in own
    return Weights(own["weight"], own["bias"]) if is_plain else None
