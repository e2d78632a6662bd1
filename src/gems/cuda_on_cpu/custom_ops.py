"""Sends the device's tensors to the kernels that Python code registers for CUDA through `torch.library`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.library import Library

from ..interop import torch_internals, torch_patching
from .placement import is_on_device, tensors_among


def _overload(namespace: str, op: Any) -> Any:
    """None if it is not defined yet."""
    if not isinstance(op, str):
        return op
    name, _, form = op.rpartition("::")[2].partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name, None), form or "default", None)


def _takes_no_tensors(overload: Any) -> bool:
    """Such an op is dispatched by its `device`, for which torch has a kernel at the same key as ours."""
    return not any(
        "Tensor" in torch_internals.type_of(each) for each in torch_internals.arguments_of(overload)
    )


def _selecting(namespace: str, op: Any, on_cuda: Callable[..., Any], takes_keys: bool) -> Callable[..., Any]:
    def select(keys: Any, *args: Any, **kwargs: Any) -> Any:
        keys = torch_patching.keys_below_backend_select(keys)
        if any(map(is_on_device, tensors_among((*args, *kwargs.values())))):
            return on_cuda(keys, *args, **kwargs) if takes_keys else on_cuda(*args, **kwargs)
        return _overload(namespace, op).redispatch(keys, *args, **kwargs)

    torch_internals.hide_from_dynamo(select.__code__)
    return select


def install() -> None:
    register = Library.impl

    @functools.wraps(register)
    def impl(self: Library, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        register(self, op_name, fn, dispatch_key, **options)
        if (dispatch_key or self.dispatch_key) != "CUDA" or self.ns == "aten":
            return
        if (overload := _overload(self.ns, op_name)) is None or not _takes_no_tensors(overload):
            select = _selecting(self.ns, op_name, fn, options.get("with_keyset", False))
            register(self, op_name, select, "BackendSelect", with_keyset=True, allow_override=True)

    Library.impl = impl  # type: ignore[method-assign]
