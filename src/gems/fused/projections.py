"""Linear layers and gated MLPs as single ops without gradients, for patched models that decode on a CPU.

With one row, the way from `F.linear` down to `mm` takes a good part of the product's own time.
"""

import math

from torch import Tensor

from ..meta.array import Array
from ..meta.declining import require
from ..ops.blas.matmul import matmul
from ..plan.builder import empty
from ..templates.copying import reshape
from .declare import custom_op, require_floats, require_shape, with_shortcut
from .derivatives import without_gradients
from .gating import gated


def project(x: Array, weight: Array, bias: Array | None = None) -> Array:
    require_floats(x=x)
    require(
        weight.ndim == 2 and x.shape[-1:] == weight.shape[1:], "{} does not fit {}", x.shape, weight.shape
    )
    require(x.dtype == weight.dtype == (bias or weight).dtype, "x, weight and bias must have one dtype")
    require_shape(weight.shape[:1], bias=bias)
    rows, (outputs, inputs) = math.prod(x.shape[:-1]), weight.shape
    out = empty((*x.shape[:-1], outputs), x.dtype)
    matmul(out.view(rows, outputs), reshape(x, rows, inputs), weight.transpose(), bias)
    return out


def _fake(x: Tensor, last_weight: Tensor, *rest: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], last_weight.shape[0]))


@custom_op("gated_mlp(Tensor x, Tensor down, Tensor gate, Tensor up, str activation) -> Tensor", fake=_fake)
def _gated_mlp(x: Array, down: Array, gate: Array, up: Array, activation: str) -> Array:
    return project(gated(activation, project(x, gate), project(x, up)), down)


_linear = custom_op("linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor", fake=_fake)(project)
without_gradients(_linear)
without_gradients(_gated_mlp)
linear, gated_mlp = with_shortcut(_linear), with_shortcut(_gated_mlp)
