"""Functions that make tensors.

They are wrapped one by one, because a torch function mode is off in backward passes and in custom ops,
where host code allocates its kernels' results.
"""

from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from ..interop import torch_patching
from .callers import caller_sees_cuda, calling_module
from .placement import CPU, CUDA, Place, is_cuda, is_on_host, mark, mark_storage, place_named
from .replacing import replace
from .tensors import moved

FACTORIES = {
    torch: """
        arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted
        empty_quantized empty_strided eye from_file from_numpy frombuffer full full_like hamming_window
        hann_window kaiser_window linspace logspace normal ones ones_like rand rand_like randint randint_like
        randn randn_like randperm range scalar_tensor sparse_bsc_tensor sparse_bsr_tensor
        sparse_compressed_tensor sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor tensor tril_indices
        triu_indices zeros zeros_like
    """.split(),
    torch.fft: "fftfreq rfftfreq".split(),
    torch.nested: "as_nested_tensor nested_tensor".split(),
    torch.Tensor: "new_empty new_empty_strided new_full new_ones new_tensor new_zeros".split(),
}
_SHARE_THEIR_DATA = ("as_tensor", "asarray")
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def _implied_place(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Place | None:
    """Without a `device`, a result goes where the call's tensors are, or else to the host."""
    operands = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
    return Place.HOST if all(map(is_on_host, operands)) else None


def _unshared(data: Any, place: Place) -> Any:
    if isinstance(data, torch.Tensor):
        return moved(data, place)
    return data.copy("K") if isinstance(data, numpy.ndarray) and place is Place.DEVICE else data


def _placing(original: Callable[..., Any]) -> Callable[..., Any]:
    follows_default = torch_patching.follows_default_device(original)
    shares_data, takes_a_model = original.__name__ in _SHARE_THEIR_DATA, original.__name__.endswith("_like")

    def factory(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return original(*args, **kwargs | ({"device": CPU} if is_cuda(kwargs.get("device")) else {}))
        device, default = kwargs.get("device"), torch_patching.default_device() if follows_default else None
        if device is None and default is None:
            # gems allocates without a device where it knows that its operands are on a CPU.
            place = None if calling_module().startswith("gems.") else _implied_place(args, kwargs)
        elif place := place_named(
            default if device is None else device, device is None or caller_sees_cuda()
        ):
            kwargs["device"] = CPU
            if shares_data and args:
                args = (_unshared(args[0], place), *args[1:])
        if kwargs.get("pin_memory"):
            if place is Place.DEVICE:
                raise RuntimeError("Only dense CPU tensors can be pinned")
            kwargs["pin_memory"], place = False, Place.PINNED
        if (
            takes_a_model
            and args
            and type(args[0]) not in _PLAIN_TENSORS
            and has_torch_function_unary(args[0])
        ):
            # A subclass looks the function up in a table, which it has filled from `torch`'s namespace.
            result = handle_torch_function(factory, args[:1], *args, **kwargs)
        else:
            result = original(*args, **kwargs)
        if place is None or kwargs.get("out") is not None:
            return result
        return mark(result, place, overwrite=place is Place.PINNED)

    return factory


def _loading(load: Callable[..., Any]) -> Callable[..., Any]:
    def load_to_a_place(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        if place_named(map_location, by_user=True) is Place.HOST:
            return load(f, lambda storage, _: mark_storage(storage, Place.HOST), *args, **kwargs)
        return load(f, map_location, *args, **kwargs)

    return load_to_a_place


def _restore_to_cuda(storage: Any, location: str) -> Any:
    return mark_storage(storage, Place.DEVICE) if location.startswith("cuda") and is_cuda(location) else None


def _reporting(get_default_device: Callable[[], torch.device]) -> Callable[[], torch.device]:
    def default_device() -> torch.device:
        if is_cuda(torch_patching.default_device()):
            return CUDA if caller_sees_cuda() else CPU
        return get_default_device()

    return default_device


def install() -> None:
    for owner, names in FACTORIES.items():
        for name in names:
            original = getattr(owner, name)
            torch_patching.register_stand_in(original, stand_in := _placing(original))
            replace(owner, name, stand_in)
    replace(torch, "get_default_device", _reporting(torch.get_default_device))
    replace(torch, "load", _loading(torch.load))
    # No tag is ours, so files are written as a CPU's, and open anywhere.
    torch.serialization.register_package(0, lambda storage: None, _restore_to_cuda)
