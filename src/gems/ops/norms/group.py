"""Group norm, on views of shape (batch, groups, channels in a group, positions)."""

import torch
import triton

from ...dispatch.facts import channel_facts, states_facts
from ...dispatch.registry import op
from ...language.combiners import plus
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...meta.layouts import format_strides, suggested_format
from ...meta.shapes import Shape
from ...plan.builder import empty, on_cpu
from ...templates.copying import copy, reshape
from ...templates.elementwise import elementwise
from ...templates.normalization import normalize
from ...templates.reduction import Reduction, reduce
from ...templates.statistics import moments
from .standardizing import (
    Gradients,
    gradient_sums,
    input_gradient,
    mean_and_rstd,
    parameter_type,
    standardized,
    weighted,
)

# One launch steps through a group channel by channel, where a reduction takes it whole.
_FEWEST_POSITIONS_FOR_ONE_LAUNCH = 1024


def _grouped_shape(x: Array, batch: int, channels: int, positions: int, groups: int) -> Shape:
    require(x.numel, "empty input")
    require(x.ndim >= 2 and x.shape[:2] == (batch, channels) and x.numel == batch * channels * positions)
    require(groups > 0 and channels % groups == 0)
    return batch, groups, channels // groups, positions


def _empty_result(x: Array) -> Array:
    memory_format = suggested_format(x) if on_cpu() else torch.contiguous_format
    require(
        x.is_contiguous if memory_format == torch.contiguous_format else x.is_channels_last, "input not dense"
    )
    return empty(x.shape, x.dtype, format_strides(x.shape, memory_format))


def _per_channel(parameter: Array | None, shape: Shape) -> Array | None:
    require(not parameter or parameter.shape == (shape[1] * shape[2],))
    return parameter and parameter.view(*shape[1:3], 1)


def _per_group(statistic: Array, x: Array) -> Array:
    """With channels last it is repeated for each channel, so that a vector can span several groups."""
    statistic = reshape(statistic, *x.shape[:2], 1, 1)
    return statistic if x.is_contiguous else copy(empty((*x.shape[:3], 1), statistic.dtype), statistic)


states_facts("native_group_norm", "native_group_norm_backward")(lambda x, *_: channel_facts(x))


@op("native_group_norm", dtypes=FLOATS)
def group_norm(
    x: Array, weight: Array | None, bias: Array | None, batch: int, channels: int, positions: int,
    groups: int, eps: float,
) -> tuple[Array, Array, Array]:  # fmt: skip
    shape, out = _grouped_shape(x, batch, channels, positions, groups), _empty_result(x)
    dtype, field = parameter_type(x, weight, bias, may_be_wider=on_cpu()), opmath(x.dtype)
    mean, rstd = saved = [empty((batch, groups), dtype) for _ in range(2)]
    x, y = x.view(*shape), out.view(*shape)
    affine = [_per_channel(weight, shape), _per_channel(bias, shape)]
    statistics = moments(field, mean_and_rstd)
    if x.is_contiguous and positions >= _FEWEST_POSITIONS_FOR_ONE_LAUNCH:
        normalize(statistics, standardized, y, [x], [2, 3], saved, affine, [float(eps)])
        return out, mean, rstd

    exact = saved if dtype == field else [empty((batch, groups), field) for _ in saved]
    if x.is_contiguous:
        reduce(statistics, exact, [x], [2, 3], [float(eps)])
    else:
        of_channels = [empty(shape[:3], field) for _ in range(3)]
        reduce(moments(field, None), of_channels, [x], [3])
        reduce(statistics.merging, exact, of_channels, [2], [float(eps)])
    elementwise(standardized, y, *(_per_group(each, x) for each in exact), x, *affine)
    return (out, mean, rstd) if exact is saved else (out, copy(mean, exact[0]), copy(rstd, exact[1]))


@triton.jit
def _both_weighted(first, second, weight):
    return weighted(first, weight), weighted(second, weight)


@op("native_group_norm_backward", dtypes=FLOATS)
def group_norm_backward(
    grad: Array, x: Array, mean: Array, rstd: Array, weight: Array | None, batch: int, channels: int,
    positions: int, groups: int, wanted: list[bool],
) -> Gradients:  # fmt: skip
    shape, field = _grouped_shape(x, batch, channels, positions, groups), opmath(x.dtype)
    dtype = parameter_type(x, mean, rstd, weight, may_be_wider=on_cpu())
    require(grad.shape == x.shape and grad.dtype == x.dtype and mean.numel == rstd.numel == batch * groups)
    require(weight or not any(wanted[1:]), "bias without weight")
    grad_x, grad_weight, grad_bias = _empty_result(x) if wanted[0] else None, None, None
    x, weight = reshape(x, *shape), _per_channel(weight, shape)
    operands = [reshape(grad, *shape), x, _per_group(mean, x), _per_group(rstd, x)]

    of_channels = [empty((*shape[:3], 1), field) for _ in range(2)]
    reduce(gradient_sums(field), of_channels, [*operands, None], [3])
    if grad_x:
        of_groups = [empty(shape[:2], field) for _ in range(2)]
        reduce(
            Reduction(plus, [0, 0], [field] * 2, _both_weighted), of_groups, [*of_channels, weight], [2, 3]
        )
        sums, share = [_per_group(each, x) for each in of_groups], 1 / (shape[2] * positions)
        elementwise(input_gradient, grad_x.view(*shape), *sums, *operands, weight, share)
    if any(wanted[1:]):
        grad_weight, grad_bias = empty((channels,), dtype), empty((channels,), dtype)
        reduce(Reduction(plus, [0, 0], [field] * 2), [grad_weight, grad_bias], of_channels, [0, 3])
    return grad_x, grad_weight if wanted[1] else None, grad_bias if wanted[2] else None
