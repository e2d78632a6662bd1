"""Registers redirects: at the autograd key, and at the device's own key for inference mode."""

from collections.abc import Callable
from typing import Any

import torch

from ..backends.backend import Backend
from ..interop import torch_internals
from .planning import PLAIN_TENSORS
from .redirects import Redirect, redirects


def register_redirects(library: torch.library.Library, backend: Backend, target: str) -> None:
    for each in redirects.get(target, ()):
        if each.device_types is None or backend.device_type in each.device_types:
            for key in (f"Autograd{backend.dispatch_key}", backend.dispatch_key):
                library.impl(each.overload, _kernel(each), key, allow_override=True)


def _kernel(redirect: Redirect) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        # Tracing must see what stock torch does, and its tensors are subclasses.
        is_plain = all(type(each) in PLAIN_TENSORS for each in args if isinstance(each, torch.Tensor))
        result = redirect.function(*args, **kwargs) if is_plain else None
        return torch_internals.run_composite(redirect.overload, *args, **kwargs) if result is None else result

    torch_internals.hide_from_dynamo(kernel.__code__)
    return kernel
