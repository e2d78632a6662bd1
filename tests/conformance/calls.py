"""A call that can be run many times, each time on fresh copies of its tensors."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
INTEGERS = (torch.int64, torch.int32, torch.uint8)
DTYPES = (*FLOATS, *INTEGERS, torch.bool)


def short(dtype):
    return str(dtype).removeprefix("torch.")


def overload(name):
    """The aten overload called `name`, or None where this torch lacks it."""
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), variant or "default", None)


def stem(name):
    """What all forms of an op share: `add` for add.Tensor, add_.Scalar and _foreach_add.List."""
    packet = name.partition(".")[0]
    if packet.startswith("__") and packet.endswith("__"):
        return packet.strip("_").removeprefix("i")
    return packet.removeprefix("_foreach_").removesuffix("_")


def map_leaves(function, value):
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(function, item) for item in value]
    if isinstance(value, tuple) and not isinstance(value, torch.Size):
        return tuple(map_leaves(function, item) for item in value)
    return function(value)


def map_tensors(function, value):
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, torch.Tensor) else leaf, value)


def leaves(value):
    found = []
    map_leaves(found.append, value)
    return found


def tensors(value):
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def whole_storage(tensor):
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def copy_tensors(value):
    """Copies that keep strides, offsets, the gaps between elements, and which tensors share memory."""
    storages, copies = {}, {}

    def copy(tensor):
        if tensor.layout != torch.strided or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            return tensor.detach().clone().requires_grad_(tensor.requires_grad)
        if id(tensor) not in copies:
            storage = tensor.untyped_storage()
            key = storage.data_ptr() or id(tensor)
            if key not in storages:
                storages[key] = storage.clone()
            twin = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
            twin.set_(storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())
            twin = twin.conj() if tensor.is_conj() else twin
            twin = torch._neg_view(twin) if tensor.is_neg() else twin
            copies[id(tensor)] = twin.requires_grad_(tensor.requires_grad)
        return copies[id(tensor)]

    return map_tensors(copy, value)


def convert(tensor, function):
    """`function(tensor)`, which keeps the shape, with the tensor's own strides."""
    values = function(tensor.detach())
    result = torch.empty_strided(tensor.shape, tensor.stride(), dtype=values.dtype, device=values.device)
    whole_storage(result).zero_()
    distinct = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in tensor.stride())
    result[distinct] = values[distinct]
    return result.requires_grad_(tensor.requires_grad)


def describe(value):
    if isinstance(value, torch.Tensor):
        text = f"{short(value.dtype)}{list(value.shape)}".replace(" ", "")
        if value.layout == torch.strided and not value.is_contiguous():
            text += f"@{value.stride()}".replace(" ", "")
        return text
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value))}]"
    return repr(value)


@dataclass(frozen=True)
class Call:
    """Calls of aten overloads give every argument by name."""

    function: Callable
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)

    @classmethod
    def bind(cls, op, args, kwargs):
        names = [argument.name for argument in op._schema.arguments]
        if len(args) > len(names) or not set(kwargs) <= set(names):
            raise TypeError(f"these arguments do not fit {op._schema}")
        return cls(op, (), dict(zip(names, args, strict=False)) | kwargs)

    @property
    def name(self):
        return getattr(self.function, "__name__", "function")

    @property
    def tensors(self):
        return tensors((self.args, self.kwargs))

    def run(self):
        return self.function(*self.args, **self.kwargs)

    def copy(self):
        return Call(self.function, *copy_tensors((self.args, self.kwargs)))

    def map_leaves(self, function):
        return Call(self.function, *map_leaves(function, (self.args, self.kwargs)))

    def map_tensors(self, function):
        return Call(self.function, *map_tensors(function, (self.args, self.kwargs)))

    def given(self, /, **kwargs):
        return replace(self, kwargs=self.kwargs | kwargs)

    def __str__(self):
        named = (f"{name}={describe(value)}" for name, value in self.kwargs.items())
        return f"{self.name}({', '.join((*map(describe, self.args), *named))})"
