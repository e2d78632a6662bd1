"""The CPU, whose vendor is called ARM on x86 too."""

from pathlib import Path

import torch

from ..backend import Backend
from ..launching import CompiledLauncher, Launcher
from .memory import allocator

_MAKERS = {"AuthenticAMD": "amd", "GenuineIntel": "intel"}


def _features() -> frozenset[str]:
    from ...runtime.llvm import host_target

    target = host_target()
    extensions = (name[1:] for name in target.features if name[0] == "+")
    return frozenset({target.instruction_set, *extensions, *_maker()})


def _maker() -> set[str]:
    """torch's BLAS, Intel's MKL, takes slower paths on other makers' CPUs."""
    cpuinfo = Path("/proc/cpuinfo")
    words = cpuinfo.read_text().partition("\n\n")[0].split() if cpuinfo.exists() else []
    return {name for vendor_id, name in _MAKERS.items() if vendor_id in words}


def _launcher() -> Launcher:
    from ...interop.triton_backend.install import cpu_compiler
    from .launcher import NativeLauncher

    return NativeLauncher() if cpu_compiler() == "gems" else CompiledLauncher()


CPU = Backend(
    name="arm",
    device_type="cpu",
    dispatch_key="CPU",
    is_present=lambda: True,
    max_grid=(2**31 - 1,) * 3,
    tables=(Path(__file__).parent,),
    features=_features,
    workers=torch.get_num_threads,
    launcher=_launcher,
    allocator=allocator,
    overrides=(
        f"{__name__}.overrides.multinomial",
        f"{__name__}.overrides.where",
    ),
)
