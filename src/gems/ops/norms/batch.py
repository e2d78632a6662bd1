"""Batch norm, through which instance norm comes too."""

import torch
import triton
import triton.language as tl

from ...dispatch.facts import Stated, channel_facts, states_facts
from ...dispatch.registry import op
from ...language.blocks import store, widen
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...meta.layouts import format_strides, suggested_format
from ...plan.builder import empty, on_cpu
from ...plan.number import Number, number
from ...templates.copying import cast, empty_like
from ...templates.elementwise import elementwise, for_each
from ...templates.normalization import normalize
from ...templates.operands import Pointer
from ...templates.reduction import reduce
from ...templates.statistics import moments
from .standardizing import (
    Gradients,
    gradient_sums,
    input_gradient,
    inverse_deviation,
    parameter_type,
    standardized,
    weighted,
)

Results = tuple[Array, Array, Array]


def _other_dims(x: Array) -> list[int]:
    require(x.ndim >= 2)
    require(x.numel, "empty input")
    return [0, *range(2, x.ndim)]


def _per_channel(x: Array, *vectors: Array | None) -> list[Array | None]:
    require(all(each.shape == x.shape[1:2] for each in vectors if each))
    return [each and each.view(x.shape[1], *[1] * (x.ndim - 2)) for each in vectors]


def _empty_in_format(x: Array, memory_format: torch.memory_format) -> Array:
    return empty(x.shape, x.dtype, format_strides(x.shape, memory_format))


@triton.jit
def _statistics(count, mean, squares, eps):
    return mean, inverse_deviation(squares / count, eps), squares / (count - 1)


@triton.jit
def _standardized(mean, rstd, variance, x, weight, bias):
    return standardized(mean, rstd, x, weight, bias)


@triton.jit
def _blend(running_ptr, new, momentum, active):
    store(running_ptr, momentum * new + (1 - momentum) * widen(tl.load(running_ptr, active)), active)


@triton.jit
def _update(channel, mean_ptr, mean_stride, variance_ptr, variance_stride, mean, variance, momentum, active):
    _blend(mean_ptr + channel * mean_stride, mean, momentum, active)
    _blend(variance_ptr + channel * variance_stride, variance, momentum, active)


@triton.jit
def _as_statistics(mean, variance, eps):
    return mean, inverse_deviation(variance, eps)


def _facts(x: Array, is_training: bool) -> Stated:
    return channel_facts(x) | {"form": "training" if is_training else "plain"}


states_facts("native_batch_norm", "cudnn_batch_norm")(lambda x, *rest: _facts(x, is_training=rest[-3]))
states_facts("native_batch_norm_backward")(lambda grad, x, *rest: _facts(x, is_training=rest[-3]))


@op("native_batch_norm", "_native_batch_norm_legit", dtypes=FLOATS, dynamic=["momentum"])
def batch_norm(
    x: Array, weight: Array | None, bias: Array | None, running_mean: Array | None,
    running_variance: Array | None, is_training: bool, momentum: Number | float, eps: float,
) -> Results:  # fmt: skip
    dims, field, channels = _other_dims(x), opmath(x.dtype), x.shape[1:2]
    dtype = parameter_type(x, weight, bias, running_mean, running_variance, may_be_wider=True)
    require(bool(running_mean) == bool(running_variance) and (running_mean or is_training))
    require(eps > 0, "no epsilon")
    *affine, _, _ = _per_channel(x, weight, bias, running_mean, running_variance)
    out = _empty_in_format(x, suggested_format(x)) if on_cpu() else empty_like(x)
    mean, rstd = empty(channels, field), empty(channels, field)
    if not is_training:
        elementwise(_as_statistics, [mean, rstd], running_mean, running_variance, float(eps))
        elementwise(standardized, out, *_per_channel(x, mean, rstd), x, *affine)
        return (out, empty((0,), dtype), empty((0,), dtype)) if on_cpu() else (out, mean, rstd)

    variance = running_mean and empty(channels, field)
    normalize(
        moments(field, _statistics),
        _standardized,
        out,
        [x],
        dims,
        [mean, rstd, variance],
        affine,
        [float(eps)],
    )
    if running_mean and running_variance:
        require(
            not running_mean.may_overlap_itself and not running_variance.may_overlap_itself,
            "overlapping output",
        )
        for_each(
            _update, channels, iota(channels), Pointer(running_mean), running_mean.strides[0],
            Pointer(running_variance), running_variance.strides[0], mean, variance,
            number(momentum).to(field),
        )  # fmt: skip
    return (out, cast(mean, dtype), cast(rstd, dtype)) if on_cpu() else (out, mean, rstd)


@op("_native_batch_norm_legit.no_stats", dtypes=FLOATS, dynamic=["momentum"])
def without_running_statistics(
    x: Array, weight: Array | None, bias: Array | None, is_training: bool, momentum: Number, eps: float
) -> Results:
    return batch_norm(x, weight, bias, None, None, is_training, momentum, eps)


@op("_native_batch_norm_legit_no_training", dtypes=FLOATS)
def without_training(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    momentum: float,
    eps: float,
) -> Results:
    return batch_norm(x, weight, bias, mean, variance, False, momentum, eps)


@triton.jit
def _training_gradient(along_unit, total, grad, x, mean, rstd, no_weight, weight, share):
    """The weight is the same for all that is summed, so it is applied last."""
    return weighted(input_gradient(along_unit, total, grad, x, mean, rstd, no_weight, share), weight)


@op("native_batch_norm_backward", dtypes=FLOATS)
def batch_norm_backward(
    grad: Array, x: Array, weight: Array | None, running_mean: Array | None, running_variance: Array | None,
    mean: Array | None, rstd: Array | None, is_training: bool, eps: float, wanted: list[bool],
) -> Gradients:  # fmt: skip
    dims, field, channels = _other_dims(x), opmath(x.dtype), x.shape[1:2]
    saved = [mean, rstd] if is_training and on_cpu() else []
    dtype = parameter_type(x, weight, running_mean, running_variance, *saved, may_be_wider=True)
    require(grad.shape == x.shape and grad.dtype == x.dtype)
    require((mean and rstd) if is_training else (running_mean and running_variance))
    require(on_cpu() or weight or not any(wanted[1:]), "bias without weight")
    if not is_training:
        _per_channel(x, running_mean, running_variance)
        mean, rstd = empty(channels, field), empty(channels, field)
        elementwise(_as_statistics, [mean, rstd], running_mean, running_variance, float(eps))
    mean, rstd, weight = _per_channel(x, mean, rstd, weight)
    operands, sums = [grad, x, mean, rstd, None], [empty(channels, dtype) for _ in range(2)]
    memory_format = suggested_format(x) if is_training or on_cpu() else torch.contiguous_format
    grad_x = _empty_in_format(x, memory_format) if wanted[0] else None

    if grad_x and is_training:
        extras = [weight, x.shape[1] / x.numel]
        normalize(gradient_sums(field), _training_gradient, grad_x, operands, dims, sums, extras)
    elif any(wanted[1:]):
        reduce(gradient_sums(field), sums, operands, dims)
    if grad_x and not is_training:
        elementwise(standardized, grad_x, None, rstd, grad, weight, None)
    return grad_x, sums[0] if wanted[1] else None, sums[1] if wanted[2] else None
