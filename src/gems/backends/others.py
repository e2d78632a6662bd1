"""Vendors that differ from a generic GPU only by these few facts."""

import importlib
import importlib.util
import shutil
from collections.abc import Callable

import torch

from .backend import Backend

_NO_FP64 = frozenset({torch.float64})


def _cuda_with(command: str) -> Callable[[], bool]:
    """Six vendors call their device `cuda`; each ships a management command of its own."""
    return lambda: shutil.which(command) is not None and torch.cuda.is_available()


def _extension(package: str, device_type: str) -> Callable[[], bool]:
    def is_present() -> bool:
        if importlib.util.find_spec(package) is None:
            return False
        importlib.import_module(package)  # Adds the device to torch.
        return hasattr(torch, device_type) and getattr(torch, device_type).is_available()

    return is_present


def _is_iluvatar() -> bool:
    return (hasattr(torch, "corex") or shutil.which("ixsmi") is not None) and torch.cuda.is_available()


# In the order of detection: Hygon's torch reports HIP too, so it comes before AMD.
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
    Backend("iluvatar", "cuda", "CUDA", _is_iluvatar, missing_dtypes=_NO_FP64),
    Backend("metax", "cuda", "CUDA", _cuda_with("mx-smi"), max_warps=16),
    Backend("kunlunxin", "cuda", "CUDA", _cuda_with("xpu-smi"), missing_dtypes=_NO_FP64),
    Backend("hygon", "cuda", "CUDA", _cuda_with("hy-smi"), max_warps=16),
    Backend(
        "amd", "cuda", "CUDA", lambda: bool(torch.version.hip) and torch.cuda.is_available(), max_warps=16
    ),
)
