"""NVIDIA's GPUs."""

from pathlib import Path

import torch

from ..backend import GPU_TABLES, Backend
from ..cuda_makers import is_cuda_made_by
from ..launching import Launcher


def _is_present() -> bool:
    return bool(torch.version.cuda) and is_cuda_made_by("nvidia")


def _features() -> frozenset[str]:
    return frozenset({"sm_{}{}".format(*torch.cuda.get_device_capability())})


def _launcher() -> Launcher:
    from .launcher import DriverLauncher

    return DriverLauncher()


NVIDIA = Backend(
    name="nvidia",
    device_type="cuda",
    dispatch_key="CUDA",
    is_present=_is_present,
    tables=(Path(__file__).parent, GPU_TABLES),
    features=_features,
    launcher=_launcher,
    workers=lambda: torch.cuda.get_device_properties().multi_processor_count,
    overrides=(f"{__name__}.overrides",) if torch.version.cuda else (),
)
