"""The overloads behind `F.rms_norm`. Torch has them for CUDA, and on a CPU only a composite of other ops."""

import math

import torch
import triton

from ....dispatch.registry import op
from ....language.combiners import plus
from ....meta.array import Array
from ....meta.declining import require
from ....meta.dtypes import FLOATS, opmath
from ....ops.norms.layer import row_dims
from ....ops.norms.rows import row_gradients
from ....ops.norms.standardizing import inverse_rms, parameter_type, standardized
from ....plan.builder import empty
from ....templates.copying import reshape
from ....templates.normalization import normalize
from ....templates.reduction import Reduction, reduced_shape


@triton.jit
def _square(x):
    return x * x


@triton.jit
def _scaled(rstd, x, weight):
    return standardized(None, rstd, x, weight, None)


def _statistic_type(x: Array, weight: Array | None) -> torch.dtype:
    return opmath(parameter_type(x, weight, may_be_wider=False))


@op("_fused_rms_norm", dtypes=FLOATS, vendor="nvidia")
def rms_norm(x: Array, row_shape: list[int], weight: Array | None, eps: float | None) -> tuple[Array, Array]:
    dims, out = row_dims(x, row_shape, weight), empty(x.shape, x.dtype)
    rstd = empty(reduced_shape(x.shape, dims, True), _statistic_type(x, weight))
    parameters = [1 / math.prod(row_shape), torch.finfo(rstd.dtype).eps if eps is None else float(eps)]
    statistic = Reduction(plus, [0], [rstd.dtype], _square, inverse_rms)
    normalize(statistic, _scaled, out, [x], dims, [rstd], [weight], parameters)
    return out, rstd


@op("_fused_rms_norm_backward", dtypes=FLOATS, vendor="nvidia")
def rms_norm_backward(
    grad: Array, x: Array, row_shape: list[int], rstd: Array, weight: Array | None, wanted: list[bool]
) -> tuple[Array | None, Array | None]:
    require(rstd.dtype == _statistic_type(x, weight), "mixed dtypes")
    dims = row_dims(x, row_shape, weight)
    shape = reduced_shape(x.shape, dims, True)
    require(grad.shape == x.shape and grad.dtype == x.dtype and rstd.numel == math.prod(shape))
    grad_x = empty(x.shape, x.dtype) if wanted[0] else None
    pair = [empty(weight.shape, weight.dtype) for _ in range(2)] if weight and wanted[1] else []
    row_gradients(grad_x, pair, dims, grad, x, None, reshape(rstd, *shape), weight)
    return grad_x, pair[0] if pair else None
