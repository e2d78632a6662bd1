"""Vendors that differ from a generic GPU only by these few facts."""

import importlib
from collections.abc import Callable
from functools import partial

import torch

from .backend import Backend
from .cuda_makers import is_cuda_made_by

_NO_FP64 = frozenset({torch.float64})


def _extension(package: str, device_type: str) -> Callable[[], bool]:
    def is_present() -> bool:
        try:
            importlib.import_module(package)  # Adds the device to torch.
        except (ImportError, OSError):  # Also where the package is installed, but not the device's driver.
            return False
        return hasattr(torch, device_type) and getattr(torch, device_type).is_available()

    return is_present


# In the order of detection.
OTHERS = (
    Backend("cambricon", "mlu", "PrivateUse1", _extension("torch_mlu", "mlu"), missing_dtypes=_NO_FP64),
    Backend("mthreads", "musa", "MUSA", _extension("torch_musa", "musa"), missing_dtypes=_NO_FP64),
    Backend("ascend", "npu", "PrivateUse1", _extension("torch_npu", "npu"), missing_dtypes=_NO_FP64),
    Backend(
        "aipu",
        "aipu",
        "PrivateUse1",
        _extension("aipu", "aipu"),
        missing_dtypes=_NO_FP64 | {torch.bfloat16, torch.int64},
    ),
    Backend("iluvatar", "cuda", "CUDA", partial(is_cuda_made_by, "iluvatar"), missing_dtypes=_NO_FP64),
    Backend("metax", "cuda", "CUDA", partial(is_cuda_made_by, "metax"), max_warps=16),
    Backend("kunlunxin", "cuda", "CUDA", partial(is_cuda_made_by, "kunlunxin"), missing_dtypes=_NO_FP64),
    Backend("hygon", "cuda", "CUDA", partial(is_cuda_made_by, "hygon"), max_warps=16),
    Backend("amd", "cuda", "CUDA", partial(is_cuda_made_by, "amd"), max_warps=16),
)
