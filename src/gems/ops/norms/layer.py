"""Layer norm."""

import math
from collections.abc import Sequence

import torch

from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...plan.builder import empty, on_cpu
from ...templates.copying import reshape
from ...templates.normalization import normalize
from ...templates.reduction import reduced_shape
from ...templates.statistics import moments
from .rows import row_gradients
from .standardizing import Gradients, mean_and_rstd, parameter_type, standardized


def row_dims(x: Array, row_shape: Sequence[int], *parameters: Array | None) -> range:
    """The last dimensions of `x`, which must have `row_shape`, as the parameters must."""
    row = tuple(row_shape)
    require(row and x.shape[-len(row) :] == row and all(each.shape == row for each in parameters if each))
    require(math.prod(row), "empty rows")
    return range(x.ndim - len(row), x.ndim)


def _statistics_type(x: Array, weight: Array | None, bias: Array | None) -> torch.dtype:
    dtype = parameter_type(x, weight, bias, may_be_wider=on_cpu())
    return dtype if on_cpu() else opmath(dtype)


@op("native_layer_norm", dtypes=FLOATS)
def layer_norm(
    x: Array, row_shape: list[int], weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    dims, out = row_dims(x, row_shape, weight, bias), empty(x.shape, x.dtype)
    mean, rstd = (
        empty(reduced_shape(x.shape, dims, True), _statistics_type(x, weight, bias)) for _ in range(2)
    )
    statistics = moments(opmath(x.dtype), mean_and_rstd)
    normalize(statistics, standardized, out, [x], dims, [mean, rstd], [weight, bias], [float(eps)])
    return out, mean, rstd


@op("native_layer_norm_backward", dtypes=FLOATS)
def layer_norm_backward(
    grad: Array, x: Array, row_shape: list[int], mean: Array, rstd: Array, weight: Array | None,
    bias: Array | None, wanted: list[bool],
) -> Gradients:  # fmt: skip
    require(mean.dtype == rstd.dtype == _statistics_type(x, weight, bias), "mixed dtypes")
    dims = row_dims(x, row_shape, weight, bias)
    shape = reduced_shape(x.shape, dims, True)
    require(grad.shape == x.shape and grad.dtype == x.dtype and mean.numel == rstd.numel == math.prod(shape))
    require((weight or not wanted[1]) and (bias or not wanted[2]))
    grad_x, parameter = empty(x.shape, x.dtype) if wanted[0] else None, weight if wanted[1] else bias
    pair = []
    if parameter and any(wanted[1:]):
        pair = [empty(parameter.shape, parameter.dtype) for _ in range(2)]
    row_gradients(grad_x, pair, dims, grad, x, reshape(mean, *shape), reshape(rstd, *shape), weight)
    return grad_x, pair[0] if wanted[1] else None, pair[1] if wanted[2] else None
