"""All that a planner may know of a call's arguments. Both entries describe a call in these terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..backends.backend import Backend
from ..interop import torch_internals
from .registry import Operator

PLAIN_TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})
NUMBERS = frozenset({bool, int, float})


class TensorInfo(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    device: torch.device
    is_aligned: bool  # To 16 bytes. No CPU kernel depends on that, so there it always holds.


class Dynamic(NamedTuple):
    """A number or a generator whose value is passed at run time."""

    kind: type


class Unsupported(NamedTuple):
    reason: str


def describe(operator: Operator, values: Sequence[Any], backend: Backend) -> list[Any]:
    """Other arguments than those above stand for themselves."""

    def one(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [one(name, item) for item in value]
        if isinstance(value, torch.Tensor):
            return _describe_tensor(value, backend)
        if isinstance(value, torch.Generator):
            return Dynamic(torch.Generator)
        if isinstance(value, complex):
            return Unsupported("dtype complex")
        if type(value) in NUMBERS and name in operator.dynamic and value is not operator.defaults.get(name):
            return Dynamic(type(value))
        return value

    return [one(argument.name, value) for argument, value in zip(operator.arguments, values, strict=True)]


def _describe_tensor(tensor: torch.Tensor, backend: Backend) -> TensorInfo | Unsupported:
    if type(tensor) not in PLAIN_TENSORS:
        return Unsupported("tensor subclass")
    if torch_internals.is_lazy(tensor):
        return Unsupported("negative view or zero tensor")
    if torch_internals.HAS_NAMED_TENSORS and tensor.has_names():  # type: ignore[attr-defined]
        return Unsupported("named tensor")
    if backend.has_private_format and backend.has_private_format(tensor):
        return Unsupported("private memory format")
    is_aligned = backend.is_cpu or tensor.data_ptr() % 16 == 0
    return TensorInfo(tensor.shape, tensor.stride(), tensor.dtype, tensor.device, is_aligned)
