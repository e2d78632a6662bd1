"""Triton operators for PyTorch, with a compiled Triton back end for CPUs.

docs/api.md lists what is public: this module's `__all__`, `gems.debug`, `gems.fused` and `gems.plugin` with
theirs, and the functions of `gems.ops`. Every other module is private.
"""

import pkgutil as _pkgutil
from typing import TYPE_CHECKING, Any

from . import requirements as _requirements  # noqa: F401  First, so that nothing fails less clearly.
from .backends.vendor import Vendor
from .environment import is_switched_on as _is_switched_on
from .interop.triton_backend.install import install as _install_cpu_back_end
from .warning import KernelWarning

if TYPE_CHECKING:
    from . import debug, fused, ops, plugin  # noqa: F401
    from .backends.selection import device, get_torch_device_ctx, vendor
    from .debug.verify import verify
    from .dispatch.recording import record
    from .dispatch.switch import disable, enable, registered_ops, use_gems
    from .language import libdevice
    from .patching import patch, register_family
    from .quant.files import load_quantized, save_quantized
    from .quant.models import quantize
    from .tools.coverage import measure as coverage
    from .tools.tune.user_kernels import tunable

__version__ = "0.2.0"
__all__ = [
    "KernelWarning",
    "Vendor",
    "coverage",
    "device",
    "disable",
    "enable",
    "get_torch_device_ctx",
    "libdevice",
    "load_quantized",
    "patch",
    "quantize",
    "record",
    "register_family",
    "registered_ops",
    "save_quantized",
    "tunable",
    "use_gems",
    "vendor",
    "verify",
]

# Loaded on first use, so that `import gems` stays light.
_HOMES = {
    **{name: f"backends.selection:{name}" for name in ("device", "get_torch_device_ctx", "vendor")},
    **{name: f"dispatch.switch:{name}" for name in ("disable", "enable", "registered_ops", "use_gems")},
    **{name: f"{name}:" for name in ("debug", "fused", "ops", "plugin")},
    **{name: f"quant.files:{name}" for name in ("load_quantized", "save_quantized")},
    **{name: f"patching:{name}" for name in ("patch", "register_family")},
    "coverage": "tools.coverage:measure",
    "libdevice": "language.libdevice:",
    "quantize": "quant.models:quantize",
    "record": "dispatch.recording:record",
    "tunable": "tools.tune.user_kernels:tunable",
    "verify": "debug.verify:verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gems' has no attribute {name!r}")
    globals()[name] = _pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}")
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES})


_install_cpu_back_end()
if _is_switched_on("GEMS_CUDA_ON_CPU"):
    _pkgutil.resolve_name(f"{__name__}.cuda_on_cpu:activate")()
