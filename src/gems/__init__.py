"""Triton operators for PyTorch, with a compiled Triton back end for CPUs."""

import importlib
from typing import TYPE_CHECKING, Any

from . import requirements as _requirements  # noqa: F401  First, so that nothing fails less clearly.
from .backends.vendor import Vendor
from .compiler.frontend.install import install as _install_cpu_back_end
from .warning import KernelWarning

if TYPE_CHECKING:
    from .backends.selection import device, get_torch_device_ctx, vendor
    from .debug.verify import verify
    from .dispatch.recording import record
    from .dispatch.switch import disable, enable, registered_ops, use_gems
    from .kernel import libdevice
    from .patching import patch

__version__ = "0.1.0"
__all__ = [
    "KernelWarning",
    "Vendor",
    "device",
    "disable",
    "enable",
    "get_torch_device_ctx",
    "libdevice",
    "patch",
    "record",
    "registered_ops",
    "use_gems",
    "vendor",
    "verify",
]

# Loaded on first use, so that `import gems` stays light.
_MODULES = {"libdevice": ".kernel.libdevice", "debug": ".debug", "fused": ".fused"}
_HOMES = {
    **dict.fromkeys(("device", "get_torch_device_ctx", "vendor"), ".backends.selection"),
    **dict.fromkeys(("disable", "enable", "registered_ops", "use_gems"), ".dispatch.switch"),
    "patch": ".patching",
    "record": ".dispatch.recording",
    "verify": ".debug.verify",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        globals()[name] = importlib.import_module(_MODULES[name], __name__)
    elif name in _HOMES:
        globals()[name] = getattr(importlib.import_module(_HOMES[name], __name__), name)
    else:
        raise AttributeError(f"module 'gems' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


_install_cpu_back_end()
