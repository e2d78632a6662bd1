"""Losses of the distance between a value and its target."""

from typing import Any

import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...meta.layouts import elementwise_strides, preserved_strides
from ...meta.shapes import broadcast_shapes
from .pairwise import gradient, loss


def _broadcast_loss(formula: JITFunction, reduction: int, x: Array, target: Array, *parameters: Any) -> Array:
    shape = broadcast_shapes(x.shape, target.shape)
    return loss(
        formula, reduction, elementwise_strides(shape, [x, target]), x.expand(shape), target, *parameters
    )


@triton.jit
def _squared(x, target):
    return (x - target) * (x - target)


@triton.jit
def _squared_gradient(share, grad, x, target):
    return 2 * share * (x - target) * grad


@op("mse_loss", dtypes=FLOATS)
def mse_loss(x: Array, target: Array, reduction: int) -> Array:
    return _broadcast_loss(_squared, reduction, x, target)


@op("mse_loss_backward", dtypes=FLOATS)
def mse_loss_backward(grad: Array, x: Array, target: Array, reduction: int) -> Array:
    return gradient(_squared_gradient, reduction, None, grad, x, target)


@triton.jit
def _smooth_l1(x, target, beta):
    gap = tl.abs(x - target)
    return tl.where(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta)


@triton.jit
def _smooth_l1_gradient(share, grad, x, target, beta):
    gap = x - target
    return tl.where(gap <= -beta, -1, tl.where(gap >= beta, 1, gap / beta)) * share * grad


@op("smooth_l1_loss", dtypes=FLOATS)
def smooth_l1_loss(x: Array, target: Array, reduction: int, beta: float) -> Array:
    require(beta >= 0)
    return _broadcast_loss(_smooth_l1, reduction, x, target, float(beta))


@op("smooth_l1_loss_backward", dtypes=FLOATS)
def smooth_l1_loss_backward(grad: Array, x: Array, target: Array, reduction: int, beta: float) -> Array:
    require(beta > 0, "no quadratic part")  # At the kink torch's own paths disagree.
    return gradient(_smooth_l1_gradient, reduction, None, grad, x, target, float(beta))


@triton.jit
def _huber(x, target, delta):
    gap = tl.abs(x - target)
    return tl.where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))


@triton.jit
def _huber_gradient(share, grad, x, target, delta):
    gap = x - target
    return tl.where(gap < -delta, -delta, tl.where(gap > delta, delta, gap)) * share * grad


@op("huber_loss", dtypes=FLOATS)
def huber_loss(x: Array, target: Array, reduction: int, delta: float) -> Array:
    require(delta > 0)
    return loss(_huber, reduction, preserved_strides(x), x, target, float(delta))


@op("huber_loss_backward", dtypes=FLOATS)
def huber_loss_backward(grad: Array, x: Array, target: Array, reduction: int, delta: float) -> Array:
    return gradient(_huber_gradient, reduction, None, grad, x, target, float(delta))
