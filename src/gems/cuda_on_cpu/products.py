"""Matrix products with an `out_dtype`, which torch has only for GPUs, and which host code uses on them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ..interop import torch_internals

_HALVES = (torch.float16, torch.bfloat16)


def _with_out_dtype(product: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def kernel(*args: Any, out: torch.Tensor | None = None, **scales: Any) -> torch.Tensor:
        *operands, out_dtype = args
        left, right = operands[-2].dtype, operands[-1].dtype
        if left != right:
            raise RuntimeError(f"the matrices must have the same dtype, but got {left} and {right}")
        if out_dtype != left and not (out_dtype == torch.float32 and left in _HALVES):
            raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
        return product(*(each.to(out_dtype) for each in operands), **scales, out=out)

    torch_internals.hide_from_dynamo(kernel.__code__)
    return kernel


@cache  # The kernels last as long as their library.
def install() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL", "CPU")
    for name in ("mm", "bmm", "addmm", "baddbmm"):
        forms = getattr(torch.ops.aten, name)
        for overload in (forms.dtype, forms.dtype_out):
            if not torch_internals.has_kernel(overload, "CPU"):
                library.impl(overload, _with_out_dtype(getattr(torch, name)))
    return library
