"""The CPU, whose vendor is called ARM on x86 too."""

from pathlib import Path

import torch

from ..backend import Backend
from ..launching import CompiledLauncher, Launcher
from .memory import allocator


def _features() -> frozenset[str]:
    from ...runtime.llvm import host_target

    target = host_target()
    return frozenset({target.instruction_set, *(name[1:] for name in target.features if name[0] == "+")})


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
