"""Which CPU tensors stand for a GPU's.

The mark is on the storage, so views share it. Factories and moves set it, and a torch function mode passes
"host" on to results. That mode does not see backward passes, custom ops' bodies or other threads, so a
storage without a mark counts as the device's: code written for a GPU is then never refused its own tensors.
"""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..interop.torch_patching import TensorBase, without_torch_function

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
_MARK = "gems_place"
_SEQUENCES = (list, tuple)


class Place(Enum):
    HOST = auto()
    PINNED = auto()  # On the host too.
    DEVICE = auto()


def is_cuda(device: Any) -> bool:
    """Whether a `device` argument names the GPU. It raises for a second one."""
    if isinstance(device, int) and not isinstance(device, bool):
        device = torch.device("cuda", device)
    if not isinstance(device, str | torch.device) or (device := torch.device(device)).type != "cuda":
        return False
    if device.index:
        raise RuntimeError(f"invalid device ordinal {device.index}: gems' --cuda-on-cpu imitates one GPU")
    return True


def place_named(device: Any, by_user: bool) -> Place | None:
    """None for other devices, and for torch's own "cpu", which may be what it read from any tensor."""
    if is_cuda(device):
        return Place.DEVICE
    is_cpu = isinstance(device, str | torch.device) and torch.device(device).type == "cpu"
    return Place.HOST if is_cpu and by_user else None


def _storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    try:
        return TensorBase.untyped_storage(tensor)
    except RuntimeError:  # A sparse tensor has none, nor has one inside `vmap`.
        return None


def place_of(tensor: torch.Tensor) -> Place | None:
    """None unless the tensor really is a CPU's, and for one that Dynamo traces."""
    if torch.compiler.is_dynamo_compiling():
        return None
    with without_torch_function():
        if not TensorBase.is_cpu.__get__(tensor):
            return None
        return getattr(_storage_of(tensor), _MARK, Place.DEVICE)


def is_on_device(tensor: torch.Tensor) -> bool:
    return place_of(tensor) is Place.DEVICE


def is_on_host(tensor: torch.Tensor) -> bool:
    return place_of(tensor) in (Place.HOST, Place.PINNED)


def mark_storage(storage: Any, place: Place) -> Any:
    setattr(storage, _MARK, place)
    return storage


def mark(tensor: Any, place: Place, *, overwrite: bool = False) -> Any:
    """Returns the tensor. A mark that it has stays, unless `overwrite`."""
    if isinstance(tensor, torch.Tensor) and not torch.compiler.is_dynamo_compiling():
        with without_torch_function():
            storage = _storage_of(tensor)
        if storage is not None and (overwrite or not hasattr(storage, _MARK)):
            mark_storage(storage, place)
    return tensor


def tensors_among(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, _SEQUENCES) and value and not isinstance(value[0], float):
            yield from tensors_among(value)


def _are_all_on_host(operands: Iterator[torch.Tensor]) -> bool:
    first = next(operands, None)
    return first is not None and is_on_host(first) and all(map(is_on_host, operands))


class _Propagation(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        if func is torch.device and len(args) == 1 and isinstance(args[0], int):
            return func("cuda", *args)  # torch would ask its build which accelerator a bare index means.
        if (device := kwargs.get("device")) is not None:
            if is_cuda(device):  # For what `factories` does not wrap, such as `torch.ops.aten.zeros`.
                return mark(func(*args, **kwargs | {"device": CPU}), Place.DEVICE)
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        has_tensors = isinstance(result, torch.Tensor) or (
            isinstance(result, _SEQUENCES) and result and isinstance(result[0], torch.Tensor)
        )
        if has_tensors and _are_all_on_host(tensors_among((*args, *kwargs.values()))):
            for tensor in tensors_among([result]):
                mark(tensor, Place.HOST)
        return result


def install() -> None:
    _Propagation().__enter__()
