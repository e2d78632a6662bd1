"""Tells apart the makers whose device torch calls `cuda`."""

import re
import shutil

import torch

# Not every one of NVIDIA's devices has that word in its name.
_NVIDIA_NAME = re.compile(r"NVIDIA|Tesla|Quadro|GeForce|TITAN|GRID|GH200|Tegra|Xavier|Orin|Thor")
_AMD_NAME = re.compile(r"AMD|Radeon|Instinct")
# Each maker's management command.
_COMMANDS = {
    "iluvatar": "ixsmi",
    "metax": "mx-smi",
    "kunlunxin": "xpu-smi",
    "hygon": "hy-smi",
    "thead": "ppu-smi",
}


def is_cuda_made_by(vendor: str) -> bool:
    """Starts CUDA, if torch has a device."""
    return torch.cuda.is_available() and _maker(torch.cuda.get_device_name()) == vendor


def _maker(device_name: str) -> str:
    """A command is the weakest sign: machines share software, and Intel has an `xpu-smi` too."""
    if hasattr(torch, "corex"):
        return "iluvatar"
    if device_name.startswith("PPU"):
        return "thead"
    for vendor in _COMMANDS:
        if vendor in device_name.lower():
            return vendor
    is_hip = bool(torch.version.hip)
    if not (_AMD_NAME if is_hip else _NVIDIA_NAME).search(device_name):
        for vendor, command in _COMMANDS.items():
            # Hygon's torch is built for HIP, and the others' for CUDA.
            if (vendor == "hygon") == is_hip and shutil.which(command):
                return vendor
    return "amd" if is_hip else "nvidia"
