"""NVIDIA's GPUs."""

from pathlib import Path

import torch

from ..backend import GPU_TABLES, Backend


def _is_present() -> bool:
    return bool(torch.version.cuda) and torch.cuda.is_available() and "NVIDIA" in torch.cuda.get_device_name()


def _features() -> frozenset[str]:
    return frozenset({"sm_{}{}".format(*torch.cuda.get_device_capability())})


NVIDIA = Backend(
    name="nvidia",
    device_type="cuda",
    dispatch_key="CUDA",
    is_present=_is_present,
    tables=(Path(__file__).parent, GPU_TABLES),
    features=_features,
    workers=lambda: torch.cuda.get_device_properties().multi_processor_count,
)
