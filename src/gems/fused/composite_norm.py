"""Leads `F.rms_norm` on a CPU, where torch makes five passes, to the fused op."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..dispatch.redirects import redirect
from ..meta.dtypes import FLOATS, HALVES, opmath
from ..meta.layouts import looks_channels_last
from . import norms


@redirect("rms_norm", to="native_layer_norm.default", device_types=["cpu"], by_default=True)
def rms_norm(
    x: Tensor, row_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor | None:
    tensors = [x] if weight is None else [x, weight]
    if any(each.is_nested or each.layout != torch.strided or each.dtype != x.dtype for each in tensors):
        return None
    # Torch keeps the strides of what looks channels-last.
    if x.dtype not in FLOATS or tuple(row_shape) != x.shape[-1:] or looks_channels_last(x.shape, x.stride()):
        return None
    # The fused op saves `x` for the backward pass. Where torch does not, the caller is free to change it.
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        if not x.requires_grad:
            return None
        x = x.clone() if x.dtype in HALVES else x
    try:
        return norms.rms_norm(x, weight, torch.finfo(opmath(x.dtype)).eps if eps is None else eps)
    except ValueError:  # Torch has its own error, or a result.
        return None
