"""Losses for a choice between two classes."""

import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...meta.layouts import elementwise_strides, preserved_strides
from ...meta.shapes import broadcast_shapes
from ...templates.outputs import never_resized
from ..norms.standardizing import weighted
from .pairwise import gradient, loss


@triton.jit
def _cross_entropy(x, target, weight, active):
    tl.device_assert(((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)) | ~active, "not a probability")
    log_yes, log_no = tl.maximum(libdevice.log(x), -100), tl.maximum(libdevice.log1p(-x), -100)
    return weighted((target - 1) * log_no - target * log_yes, weight)


@triton.jit
def _cross_entropy_gradient(share, grad, x, target, weight):
    # torch's floor is an fp32 constant in every dtype.
    least = tl.full((), 1e-12, tl.float32).to(x.dtype)
    return weighted(grad * (x - target) / tl.maximum((1 - x) * x, least), weight) * share


@op("binary_cross_entropy", dtypes=FLOATS, out=False)  # torch resizes its out= on the way.
def binary_cross_entropy(x: Array, target: Array, weight: Array | None, reduction: int) -> Array:
    require(target.shape == x.shape, "broadcast target")
    return loss(_cross_entropy, reduction, preserved_strides(x), x, target, weight)


@op("binary_cross_entropy_backward", dtypes=FLOATS, out=never_resized)
def binary_cross_entropy_backward(
    grad: Array, x: Array, target: Array, weight: Array | None, reduction: int
) -> Array:
    require(target.shape == x.shape, "broadcast target")
    return gradient(_cross_entropy_gradient, reduction, preserved_strides(x), grad, x, target, weight)


@triton.jit
def _cross_entropy_of_logits(x, target, weight, positive_weight):
    log_sigmoid = tl.minimum(x, 0) - libdevice.log1p(libdevice.exp(-tl.abs(x)))
    if positive_weight is not None:
        log_sigmoid *= (positive_weight - 1) * target + 1
    return weighted((1 - target) * x - log_sigmoid, weight)


@op("binary_cross_entropy_with_logits", dtypes=FLOATS)
def binary_cross_entropy_with_logits(
    x: Array, target: Array, weight: Array | None, positive_weight: Array | None, reduction: int
) -> Array:
    require(target.shape == x.shape, "broadcast target")
    strides = elementwise_strides(x.shape, [target], has_numbers=True)
    return loss(_cross_entropy_of_logits, reduction, strides, x, target, weight, positive_weight)


@triton.jit
def _soft_margin(x, target):
    return libdevice.log1p(libdevice.exp(-x * target))


@triton.jit
def _soft_margin_gradient(share, grad, x, target):
    odds = libdevice.exp(-x * target)
    return target * odds * -share / (odds + 1) * grad


@op("soft_margin_loss", dtypes=FLOATS)
def soft_margin_loss(x: Array, target: Array, reduction: int) -> Array:
    return loss(_soft_margin, reduction, elementwise_strides(x.shape, [x]), x, target)


@op("soft_margin_loss_backward", dtypes=FLOATS)
def soft_margin_loss_backward(grad: Array, x: Array, target: Array, reduction: int) -> Array:
    require(broadcast_shapes(x.shape, target.shape) == x.shape, "broadcast input")
    return gradient(
        _soft_margin_gradient, reduction, elementwise_strides(x.shape, [target, x]), grad, x, target
    )
