"""A device at torch's PrivateUse1 key whose memory is the host's. A process can add only one, for good."""

import contextlib
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_set_storage = torch.library.get_kernel(torch.ops.aten.set_.source_Storage_storage_offset, "CPU")
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_kept = []  # The libraries, and the tensors that own the device's memory.


def device_module():
    """As little of `torch.cuda` as gems may rely on."""
    return SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        device=contextlib.nullcontext,
    )


def add_device(device_type):
    """As a vendor's package does on import. Its stock kernels are the CPU's."""
    _setup_privateuseone_for_python_backend(device_type, device_module())
    aten, every_op = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    aten.impl("empty_strided", _allocator(torch.empty_strided), "PrivateUse1")
    aten.impl("empty.memory_format", _allocator(torch.empty), "PrivateUse1")
    every_op.fallback(_run_on_host, "PrivateUse1")
    _kept.extend([aten, every_op])


def to_device(tensor):
    _kept.append(tensor)
    return _view_from(torch._C._acc.create_empty_tensor((0,), tensor.dtype), tensor)


def to_host(tensor):
    return _view_from(torch.empty(0, dtype=tensor.dtype), tensor)


def _view_from(view, tensor):
    """Points `view` at the tensor's memory, whatever their devices."""
    memory = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), view.device, memory.nbytes())
    _set_storage.call_boxed(_CPU, view, storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    return view


def _allocator(on_host):
    return lambda *layout, dtype=None, **options: to_device(on_host(*layout, dtype=dtype))


def _run_on_host(overload, *args, **kwargs):
    args, kwargs = tree_map_only(torch.Tensor, to_host, (args, kwargs))
    return tree_map_only(torch.Tensor, to_device, overload(*args, **kwargs))
