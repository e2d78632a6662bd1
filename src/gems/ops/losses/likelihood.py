"""The negative log likelihood, of inputs whose second dimension (or only one) counts the classes."""

from typing import Any

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...language.blocks import store, widen
from ...language.combiners import plus
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...meta.shapes import with_size
from ...plan.builder import empty
from ...templates.copying import contiguous, full
from ...templates.determinism import decline_if_deterministic_on_gpu
from ...templates.elementwise import elementwise, for_each
from ...templates.operands import As, Pointer
from ...templates.outputs import laid_out_alike
from ...templates.reduction import Reduction, reduce
from . import MEAN, NONE, SUM


@triton.jit
def _look_up(target, offset, x_ptr, class_stride, classes, weight_ptr, ignored, active):
    """Where each target's element lies, whether it counts, and its weight."""
    counts, is_class = active & (target != ignored), (target >= 0) & (target < classes)
    tl.device_assert(is_class | ~counts, "target out of bounds")
    counts &= is_class
    weight = counts.to(tl.float32) if weight_ptr is None else widen(tl.load(weight_ptr + target, counts, 0))
    return x_ptr + offset + target * class_stride, counts, weight


@triton.jit
def _loss_and_weight(target, offset, x_ptr, class_stride, classes, weight_ptr, ignored, active):
    ptr, counts, weight = _look_up(target, offset, x_ptr, class_stride, classes, weight_ptr, ignored, active)
    return tl.where(counts, -widen(tl.load(ptr, counts)) * weight, 0), weight


@triton.jit
def _loss(target, offset, x_ptr, class_stride, classes, weight_ptr, ignored, active):
    return _loss_and_weight(target, offset, x_ptr, class_stride, classes, weight_ptr, ignored, active)[0]


@triton.jit
def _weighted_mean(loss, weight):
    return libdevice.div_rn(loss, weight), weight


@triton.jit
def _scatter_gradient(grad, total, target, offset, x_ptr, class_stride, classes, weight_ptr, ignored, active):
    ptr, counts, weight = _look_up(target, offset, x_ptr, class_stride, classes, weight_ptr, ignored, active)
    if total is not None:
        grad = libdevice.div_rn(grad, total)
    store(ptr, -grad * weight, counts)


def _operands(x: Array, target: Array, weight: Array | None, ignored: int) -> list[Any]:
    """Those of `_look_up`."""
    dim = min(x.ndim - 1, 1)
    require(target.shape == with_size(x.shape, dim))
    require(target.dtype == torch.int64 or (target.dtype == torch.uint8 and x.ndim <= 2))
    require(not weight or (weight.shape == (x.shape[dim],) and weight.dtype == x.dtype))
    offsets, weights = iota(target.shape, with_size(x.strides, dim)), weight and Pointer(contiguous(weight))
    return [As(target, torch.int64), offsets, Pointer(x), x.strides[dim], x.shape[dim], weights, ignored]


def _forward(
    x: Array, target: Array, weight: Array | None, reduction: int, ignored: int
) -> tuple[Array, Array]:
    require(reduction in (NONE, MEAN, SUM))
    operands = _operands(x, target, weight, ignored)
    if reduction == NONE and target.ndim:
        losses = empty(target.shape, x.dtype)
        elementwise(_loss, losses, *operands)
        return losses, full((), 0, x.dtype)
    results, finish = (empty((), x.dtype), empty((), x.dtype)), _weighted_mean if reduction == MEAN else None
    totals = Reduction(plus, [0, 0], [opmath(x.dtype)] * 2, _loss_and_weight, finish)
    reduce(totals, results, operands, range(target.ndim))
    return results


def _backward(
    grad: Array, x: Array, target: Array, weight: Array | None, reduction: int, ignored: int, total: Array
) -> Array:
    require(reduction in (NONE, MEAN, SUM) and grad.dtype == total.dtype == x.dtype and total.numel == 1)
    is_each = reduction == NONE and target.ndim
    require(grad.shape == target.shape if is_each else grad.shape in ((), (1,)))
    out = full(x.shape, 0, x.dtype)
    scale = [grad if is_each else grad.view(), total.view() if reduction == MEAN else None]
    for_each(_scatter_gradient, target.shape, *scale, *_operands(out, target, weight, ignored))
    return out


@op("nll_loss_forward", dtypes=FLOATS)
def nll_loss(x: Array, *arguments: Any) -> tuple[Array, Array]:
    require(x.ndim in (1, 2))
    return _forward(x, *arguments)


@op("nll_loss2d_forward", dtypes=FLOATS)
def nll_loss2d(
    x: Array, target: Array, weight: Array | None, reduction: int, ignored: int
) -> tuple[Array, Array]:
    require(x.ndim == 4)
    if reduction != NONE:
        decline_if_deterministic_on_gpu()
    return _forward(x, target, weight, reduction, ignored)


@op("nll_loss_backward", dtypes=FLOATS)
def nll_loss_backward(grad: Array, x: Array, *arguments: Any) -> Array:
    require(x.ndim in (1, 2))
    return _backward(grad, x, *arguments)


@op("nll_loss2d_backward", dtypes=FLOATS, out=laid_out_alike)
def nll_loss2d_backward(grad: Array, x: Array, *arguments: Any) -> Array:
    require(x.ndim == 4)
    require(x.is_contiguous, "input not dense")
    return _backward(grad, x, *arguments)
