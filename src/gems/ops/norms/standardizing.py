"""The formulas and dtype rules that layer, group and batch norm share.

With `unit = (x - mean) * rstd`, each computes `unit * weight + bias`.
A mean, weight or bias of None is left out.
"""

import torch
import triton

from ...language import libdevice
from ...language.combiners import plus
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import opmath
from ...templates.reduction import Reduction

Gradients = tuple[Array | None, Array | None, Array | None]


@triton.jit
def inverse_deviation(variance, eps):
    return libdevice.div_rn(1.0, libdevice.sqrt(variance + eps))


@triton.jit
def mean_and_rstd(count, mean, squares, eps):
    return mean, inverse_deviation(squares / count, eps)


@triton.jit
def inverse_rms(squares, share, eps):
    return inverse_deviation(squares * share, eps)


@triton.jit
def weighted(x, weight):
    if weight is not None:
        x *= weight
    return x


@triton.jit
def standardized(mean, rstd, x, weight, bias):
    if mean is not None:
        x -= mean
    y = weighted(x * rstd, weight)
    if bias is not None:
        y += bias
    return y


@triton.jit
def gradient_terms(grad, x, mean, rstd, weight):
    grad = weighted(grad, weight)
    return grad * standardized(mean, rstd, x, None, None), grad


def gradient_sums(dtype: torch.dtype) -> Reduction:
    """The sums of `grad * weight * unit` and of `grad * weight`, from (grad, x, mean, rstd, weight).

    Without a weight they are the gradients of the weight and the bias.
    """
    return Reduction(plus, [0, 0], [opmath(dtype)] * 2, gradient_terms)


@triton.jit
def input_gradient(along_unit, total, grad, x, mean, rstd, weight, share):
    """From the `gradient_sums` over the elements that share a mean; `share` is one over their number."""
    grad = weighted(grad, weight) - standardized(mean, rstd, x, None, None) * (along_unit * share)
    if mean is not None:
        grad -= total * share
    return grad * rstd


def parameter_type(x: Array, *parameters: Array | None, may_be_wider: bool) -> torch.dtype:
    """Their common dtype, which is that of `x` or, where torch allows it, fp32 beside a half type."""
    dtypes = {each.dtype for each in parameters if each} or {x.dtype}
    require(dtypes == {x.dtype} or (may_be_wider and dtypes == {opmath(x.dtype)}), "mixed dtypes")
    return dtypes.pop()
