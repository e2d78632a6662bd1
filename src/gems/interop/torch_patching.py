"""The private interfaces of torch that only `gems.cuda_on_cpu` needs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import MethodDescriptorType, ModuleType
from typing import Any

import torch
from torch.jit import _builtins
from torch.utils import _device

from .after_import import after_import
from .torch_internals import DispatchKey, key_set

_C: Any = torch._C

TensorBase = _C.TensorBase
without_torch_function: Callable[[], AbstractContextManager[None]] = _C.DisableTorchFunction
# Every use of CUDA that reaches torch's native code calls this function of `torch.cuda` first.
CUDA_INITIALISER = "_lazy_init"
# Private, but Dynamo calls the first two for `with torch.cuda.device(...)`, and tests of streams the last.
CUDA_DEVICE_SWITCHES, CUDA_SLEEP = ("_exchange_device", "_maybe_exchange_device"), "_sleep"
# Dynamo calls `torch.cuda.is_available` for traced code from this module, and takes this type for a constant.
DYNAMOS_CONSTANT_FOLDER, CUDA_PROPERTIES_TYPE = "torch._dynamo.variables.torch", "_CudaDeviceProperties"


def default_device() -> torch.device | None:
    """That of `torch.set_default_device`, or of `with torch.device(...)`."""
    modes = torch.overrides._get_current_function_mode_stack()
    return next((mode.device for mode in modes if isinstance(mode, _device.DeviceContext)), None)


def follows_default_device(factory: Callable[..., Any]) -> bool:
    return factory in _device._device_constructors()


def register_stand_in(original: Callable[..., Any], stand_in: Callable[..., Any]) -> None:
    """Adds it to the tables in which torch knows its own functions by identity. Call it before replacing."""
    if follows_default_device(original):
        _device._device_constructors().add(stand_in)
    if op := _builtins._find_builtin(original):
        _builtins._register_builtin(stand_in, op)
    if isinstance(original, MethodDescriptorType):  # Dynamo collects those from `Tensor`'s attributes.
        setattr(torch.Tensor, f"_original_{original.__name__}", original)


def answer_in_dynamo(answers: dict[str, Any], applies_in: Callable[[str], bool]) -> None:
    """Gives traced CPU tensors these attributes, in the code of the modules whose names pass the test."""

    def adapt(module: ModuleType) -> None:
        look_up = module.TensorVariable.var_getattr

        def var_getattr(self: Any, tx: Any, name: str) -> Any:
            is_cpu = name in answers and self.device is not None and self.device.type == "cpu"
            if is_cpu and applies_in(str(tx.f_globals.get("__name__"))):
                return module.ConstantVariable.create(answers[name])
            return look_up(self, tx, name)

        module.TensorVariable.var_getattr = var_getattr

    after_import("torch._dynamo.variables.tensor", adapt)


def send_cpu_tensors_to_cuda_autocast() -> None:
    """In this thread. As for CUDA's own tensors, it has an effect only while that autocast is enabled."""
    _C._dispatch_tls_set_dispatch_key_included(DispatchKey.AutocastCUDA, True)


def below_cuda_autocast() -> AbstractContextManager[None]:
    guard: AbstractContextManager[None] = _C._ExcludeDispatchKeyGuard(key_set("AutocastCUDA"))
    return guard


def keys_below_backend_select(keys: Any) -> Any:
    return keys & _C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
