"""Layer norm. Its gradients serve RMS norm too, which is layer norm without a mean."""

import math
from collections.abc import Sequence

import torch

from ...kernel.array import Array
from ...kernel.copying import reshape
from ...kernel.declining import require
from ...kernel.dtypes import FLOATS, opmath
from ...kernel.normalization import normalize
from ...kernel.plan import empty, on_cpu
from ...kernel.reduction import reduce, reduced_shape
from ...kernel.registry import op
from ...kernel.statistics import moments
from .standardizing import (
    Gradients,
    gradient_sums,
    input_gradient,
    mean_and_rstd,
    parameter_type,
    standardized,
)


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


def row_gradients(
    grad: Array, x: Array, dims: range, mean: Array | None, rstd: Array, weight: Array | None,
    bias: Array | None, wanted: Sequence[bool],
) -> Gradients:  # fmt: skip
    """Those of the input, the weight and the bias. Without a mean, those of RMS norm."""
    shape, row = reduced_shape(x.shape, dims, True), x.shape[dims[0] :]
    require(grad.shape == x.shape and grad.dtype == x.dtype)
    require(all(each.numel == math.prod(shape) for each in (mean, rstd) if each))
    require((weight or not wanted[1]) and (bias or not wanted[2]))
    operands = [grad, x, mean and reshape(mean, *shape), reshape(rstd, *shape)]
    sums, grad_x, grad_weight, grad_bias = gradient_sums(x.dtype), None, None, None
    if wanted[0]:
        grad_x = empty(x.shape, x.dtype)
        normalize(sums, input_gradient, grad_x, [*operands, weight], dims, [None, None], [1 / math.prod(row)])
    if parameter := (wanted[1] and weight) or (wanted[2] and bias):
        grad_weight, grad_bias = empty(row, parameter.dtype), empty(row, parameter.dtype)
        reduce(sums, [grad_weight, grad_bias], [*operands, None], range(dims[0]))
    return grad_x, grad_weight if wanted[1] else None, grad_bias if wanted[2] else None


@op("native_layer_norm_backward", dtypes=FLOATS)
def layer_norm_backward(
    grad: Array, x: Array, row_shape: list[int], mean: Array, rstd: Array, weight: Array | None,
    bias: Array | None, wanted: list[bool],
) -> Gradients:  # fmt: skip
    require(mean.dtype == rstd.dtype == _statistics_type(x, weight, bias), "mixed dtypes")
    return row_gradients(grad, x, row_dims(x, row_shape, weight, bias), mean, rstd, weight, bias, wanted)
