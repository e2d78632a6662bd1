"""Leads `F.rms_norm` on a CPU, where torch makes five passes, to the fused op."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import torch_internals
from ..kernel.dtypes import FLOATS, opmath
from ..kernel.redirects import redirect
from . import norms


@redirect("rms_norm", to="native_layer_norm.default", device_types=["cpu"])
def rms_norm(
    x: Tensor, row_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor | None:
    tensors = [x] if weight is None else [x, weight]
    if torch_internals.is_transforming() or any(
        each.is_nested or each.layout != torch.strided or each.dtype != x.dtype for each in tensors
    ):
        return None
    # Torch keeps the strides of what looks channels-last.
    if (
        x.dtype not in FLOATS
        or tuple(row_shape) != x.shape[-1:]
        or (x.ndim > 3 and x.stride(1) <= x.stride(-1))
    ):
        return None
    try:
        return norms.rms_norm(x, weight, torch.finfo(opmath(x.dtype)).eps if eps is None else eps)
    except ValueError:  # Torch has its own error, or a result.
        return None
