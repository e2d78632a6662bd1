"""What a tensor says of its device, and moves between the host and the device, which copy."""

from collections.abc import Callable
from typing import Any

import torch

from ..interop.torch_patching import TensorBase, answer_in_dynamo, register_stand_in
from .callers import caller_sees_cuda, sees_cuda
from .placement import CPU, CUDA, Place, is_cuda, is_on_device, mark, place_named, place_of
from .replacing import replace

ANSWERS_ON_DEVICE = {"device": CUDA, "is_cuda": True, "is_cpu": False}
_PARAMETERS_OF_TO = "device", "dtype", "non_blocking", "copy"


def _answering(name: str, on_device: Any) -> property:
    truth = getattr(TensorBase, name).__get__

    def answer(self: torch.Tensor) -> Any:
        return on_device if caller_sees_cuda() and is_on_device(self) else truth(self)

    return property(answer)


def get_device(self: torch.Tensor) -> int:
    return 0 if caller_sees_cuda() and is_on_device(self) else TensorBase.get_device(self)


def moved(tensor: torch.Tensor, place: Place, **options: Any) -> torch.Tensor:
    """`options` are those of `Tensor.to`."""
    if (before := place_of(tensor)) is None:
        return mark(TensorBase.to(tensor, CPU, **options), place)
    if (before is Place.DEVICE) == (place is Place.DEVICE):
        return TensorBase.to(tensor, **options)
    result = mark(TensorBase.to(tensor, **options | {"copy": True}), place, overwrite=True)
    if result.grad_fn is not None:
        back = Place.DEVICE if before is Place.DEVICE else Place.HOST
        result.grad_fn.register_hook(lambda gradients, _: tuple(_copied(each, back) for each in gradients))
    return result


def _copied(gradient: torch.Tensor | None, place: Place) -> torch.Tensor | None:
    return None if gradient is None else mark(gradient.clone(), place, overwrite=True)


def _side_of(tensor: torch.Tensor) -> Place | None:
    place = place_of(tensor)
    return Place.HOST if place is Place.PINNED else place


def to(self: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    target = args[0] if args else kwargs.get("device")
    if isinstance(target, torch.Tensor):
        place, values = _side_of(target), (CPU, target.dtype, *args[1:])
    else:
        place, values = place_named(target, caller_sees_cuda()), args
    if place is None or len(values) > len(_PARAMETERS_OF_TO):
        return TensorBase.to(self, *args, **kwargs)
    options = dict(**dict(zip(_PARAMETERS_OF_TO, values, strict=False)), **kwargs)
    del options["device"]
    return moved(self, place, **options)


def cuda(self: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    if device is not None and not is_cuda(device):
        raise RuntimeError("Invalid device, must be cuda device")
    return moved(self, Place.DEVICE, **options)


def cpu(self: torch.Tensor, memory_format: torch.memory_format = torch.preserve_format) -> torch.Tensor:
    return moved(self, Place.HOST, memory_format=memory_format)


def type_as(self: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    if isinstance(other, torch.Tensor) and (place := _side_of(other)) and place is not _side_of(self):
        return moved(self, place, dtype=other.dtype)
    return TensorBase.type_as(self, other)


def type(self: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Its names of tensor types, such as `torch.cuda.FloatTensor`, include the device."""
    if dtype is None:
        name = TensorBase.type(self)
        return name.replace("torch.", "torch.cuda.") if caller_sees_cuda() and is_on_device(self) else name
    if isinstance(dtype, torch.dtype):
        return TensorBase.type(self, dtype, *args, **kwargs)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    if name.startswith("torch.cuda."):
        return moved(TensorBase.type(self, name.replace("cuda.", ""), *args, **kwargs), Place.DEVICE)
    result = TensorBase.type(self, dtype, *args, **kwargs)
    return moved(result, Place.HOST) if caller_sees_cuda() else result


def is_pinned(self: torch.Tensor, device: Any = None) -> bool:
    return place_of(self) is Place.PINNED


def pin_memory(self: torch.Tensor, device: Any = None) -> torch.Tensor:
    return self if is_pinned(self) else mark(self.clone(), Place.PINNED, overwrite=True)


def record_stream(self: torch.Tensor, stream: Any) -> None:
    """No work is ever pending, so the memory is safe to reuse at once."""


def _taking_an_index(module_to: Callable[..., Any]) -> Callable[..., Any]:
    """torch would ask its build which accelerator a bare index means."""

    def to(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if args and is_cuda(args[0]):
            args = (CUDA, *args[1:])
        return module_to(self, *args, **kwargs | ({"device": CUDA} if is_cuda(kwargs.get("device")) else {}))

    return to


def install() -> None:
    replace(torch.nn.Module, "to", _taking_an_index(torch.nn.Module.to))
    for name, on_device in ANSWERS_ON_DEVICE.items():
        replace(torch.Tensor, name, _answering(name, on_device))
    # No guard of Dynamo's tells the host's tensors from the device's, so there all count as the device's.
    answer_in_dynamo(ANSWERS_ON_DEVICE, applies_in=sees_cuda)
    for method in (get_device, to, cuda, cpu, type, type_as, is_pinned, pin_memory, record_stream):
        register_stand_in(getattr(TensorBase, method.__name__), method)
        replace(torch.Tensor, method.__name__, method)
