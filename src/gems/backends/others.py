"""Vendors that differ from a generic GPU only by these few facts. docs/vendors.md names their sources."""

import importlib
from functools import partial
from typing import Any

import torch

from .backend import Backend
from .cuda_makers import is_cuda_made_by
from .launching import AcceleratorLauncher, is_triton_driver_active

_NO_FP64 = frozenset({torch.float64})
_NO_64_BITS = _NO_FP64 | {torch.int64}
# torch_npu's NCHW, NHWC, ND and NCDHW. Its other formats, such as FRACTAL_NZ, are blocked and padded.
_NPU_BASE_FORMATS = (0, 1, 2, 30)

_accelerator = partial(Backend, launcher=AcceleratorLauncher)


def _extension(name: str, device_type: str, **facts: Any) -> Backend:
    """A device that the package `torch_<device type>` adds to torch."""

    def is_present() -> bool:
        try:
            importlib.import_module(f"torch_{device_type}")
        except (ImportError, OSError):  # Also where the package is installed, but not the device's driver.
            return False
        return hasattr(torch, device_type) and getattr(torch, device_type).is_available()

    return _accelerator(name, device_type, "PrivateUse1", is_present, **facts)


def _called_cuda(name: str, **facts: Any) -> Backend:
    return _accelerator(name, "cuda", "CUDA", partial(is_cuda_made_by, name), **facts)


def _has_private_npu_format(tensor: torch.Tensor) -> bool:
    import torch_npu

    return tensor.device.type == "npu" and torch_npu.get_npu_format(tensor) not in _NPU_BASE_FORMATS


# In the order of detection.
OTHERS = (
    _extension("cambricon", "mlu", missing_dtypes=_NO_FP64),
    _extension("mthreads", "musa", missing_dtypes=_NO_FP64),
    _extension(
        "ascend",
        "npu",
        missing_dtypes=_NO_FP64,
        max_programs=65535,
        has_private_format=_has_private_npu_format,
    ),
    _extension("enflame", "gcu", missing_dtypes=_NO_64_BITS, max_warps=4, max_grid=(65535, 255, 255)),
    _extension("sunrise", "ptpu", missing_dtypes=_NO_64_BITS | {torch.bfloat16}),
    _extension("tsingmicro", "txda", missing_dtypes=_NO_64_BITS, max_warps=1),
    # No package adds this device to torch: its Triton driver does, when it is asked whether it is active.
    _accelerator(
        "aipu",
        "aipu",
        "PrivateUse1",
        partial(is_triton_driver_active, "aipu"),
        missing_dtypes=_NO_64_BITS | {torch.bfloat16},
    ),
    # Only some of Intel's GPUs have fp64.
    _accelerator("intel", "xpu", "XPU", lambda: torch.xpu.is_available(), missing_dtypes=_NO_FP64),
    _called_cuda("iluvatar", missing_dtypes=_NO_FP64),
    _called_cuda("metax", max_warps=8),
    _called_cuda("kunlunxin", missing_dtypes=_NO_FP64),
    _called_cuda("hygon", max_warps=16),
    _called_cuda("thead"),
    _called_cuda("amd", max_warps=16),
)
