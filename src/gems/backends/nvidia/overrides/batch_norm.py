"""cuDNN's overloads, which take batch norm in all dtypes but bf16. Either pass may be cuDNN's own."""

import torch

from ....dispatch.registry import op
from ....meta.array import Array
from ....meta.declining import require
from ....meta.dtypes import FLOATS, opmath
from ....meta.layouts import format_strides, suggested_format
from ....meta.shapes import Shape
from ....ops.norms.batch import batch_norm, batch_norm_backward
from ....ops.norms.standardizing import Gradients
from ....plan.builder import empty
from ....plan.number import Number

_DTYPES = FLOATS - {torch.bfloat16}


def _checked_strides(x: Array, *vectors: Array | None) -> Shape:
    """Those of a result, for arguments that cuDNN takes."""
    strides = format_strides(x.shape, suggested_format(x))
    require(2 <= x.ndim <= 5)
    require(all(size == 1 or own == due for size, own, due in zip(x.shape, x.strides, strides, strict=True)))
    require(all(each.is_contiguous and each.dtype == opmath(x.dtype) for each in vectors if each))
    return strides


@op("cudnn_batch_norm", dtypes=_DTYPES, dynamic=["exponential_average_factor"], out=False, vendor="nvidia")
def forward(
    x: Array, weight: Array, bias: Array | None, running_mean: Array | None, running_variance: Array | None,
    is_training: bool, momentum: Number, eps: float,
) -> tuple[Array, ...]:  # fmt: skip
    require(bias)
    strides = _checked_strides(x, weight, bias, running_mean, running_variance)
    out, mean, rstd = batch_norm(x, weight, bias, running_mean, running_variance, is_training, momentum, eps)
    saved = [each if is_training else empty([0], each.dtype) for each in (mean, rstd)]
    return out.as_strided(x.shape, strides), *saved, empty([0], torch.uint8)


@op("cudnn_batch_norm_backward", dtypes=_DTYPES, unread=["reserveSpace"], out=False, vendor="nvidia")
def backward(
    x: Array, grad: Array, weight: Array, running_mean: Array | None, running_variance: Array | None,
    mean: Array | None, rstd: Array | None, eps: float, reserve: None,
) -> Gradients:  # fmt: skip
    _checked_strides(x, weight, mean, rstd)
    return batch_norm_backward(grad, x, weight, None, None, mean, rstd, True, eps, [True] * 3)
