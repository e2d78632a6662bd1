"""`gems.ops.mm(a, b)`: one call on gems' kernels, whatever is enabled, with no fallback.

The call goes through torch's dispatcher, which picks the overload, records the gradient and breaks a
composite op into its parts. A dispatch mode, which only this thread sees, then takes each part to its
Python entry.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NoReturn

import torch

from ..backends.backend import Backend
from ..backends.selection import backend_for
from ..interop import torch_internals
from ..interop.torch_internals import DispatchKey, Overload
from . import registry
from .catalogue import operators_of
from .choice import NO_KERNEL
from .entry import make_entry
from .functions import OPS_OF_FUNCTION
from .planning import Planning


def callable_ops() -> set[str]:
    """The ops that gems has, and the functions that torch builds from them."""
    composites = {
        function
        for function in OPS_OF_FUNCTION
        if any(map(torch_internals.is_composite_implicit, registry.dispatched_overloads_of(function)))
    }
    return composites | {name.partition(".")[0] for name in registry.operators}


@cache
def direct_call(op: str) -> Callable[..., Any]:
    if op not in callable_ops():
        raise AttributeError(f"gems has no op {op!r}")
    packet = getattr(torch.ops.aten, op)

    def call(*args: Any, **kwargs: Any) -> Any:
        with _OnGems():
            return packet(*args, **kwargs)

    call.__name__ = call.__qualname__ = op
    call.__doc__ = f"`torch.ops.aten.{op}` on gems' kernels. Raises a RuntimeError if gems cannot serve it."
    return torch.compiler.disable(call)


class _OnGems(torch_internals.DispatchMode):
    def __torch_dispatch__(self, func: Overload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch_internals.is_composite_implicit(func):  # In inference mode these arrive whole.
            with self:
                return torch_internals.run_kernel(func, DispatchKey.CompositeImplicitAutograd, args, kwargs)
        if torch_internals.does_no_work(func):
            return func(*args, **kwargs)
        name = registry.name_for(func)
        tensors = torch_internals.tensors_in((args, kwargs))
        if not all(map(torch_internals.is_dense, tensors)):
            _refuse(name, "layout")
        # As in the dispatcher, a GPU among the arguments outweighs the CPU.
        devices = [kwargs.get("device"), *(tensor.device for tensor in tensors)]
        device_type = next((each.type for each in devices if each and each.type != "cpu"), "cpu")
        try:
            backend = backend_for(device_type)
        except ValueError as error:
            _refuse(name, str(error))
        return _entry(backend, name)(*args, **kwargs)


@cache
def _entry(backend: Backend, name: str) -> Callable[..., Any]:
    if name not in operators_of(backend):
        _refuse(name, NO_KERNEL)
    return make_entry(Planning(operators_of(backend)[name], backend), partial(_refuse, name))


def _refuse(name: str, reason: str, *values: Any) -> NoReturn:
    raise RuntimeError(f"gems cannot serve this call of {name}: {reason}") from None
