"""One call of an aten overload, which can be copied and run again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..dispatch.arguments import PLAIN_TENSORS
from ..interop import torch_internals
from ..interop.torch_internals import tensors_in


def leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]


def storage_of(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """All of the memory that a tensor is a view of."""
    return torch.empty(0, dtype=dtype or tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


@dataclass(frozen=True)
class Call:
    overload: torch_internals.Overload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        return self.overload(*self.args, **self.kwargs)

    def arguments(self) -> dict[str, Any]:
        names = (argument.name for argument in torch_internals.arguments_of(self.overload))
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    def tensors(self) -> list[torch.Tensor]:
        return tensors_in([*self.args, *self.kwargs.values()])

    def written(self) -> list[torch.Tensor]:
        given, schema = self.arguments(), torch_internals.arguments_of(self.overload)
        return tensors_in([given.get(each.name) for each in schema if torch_internals.is_written(each)])

    def device(self) -> torch.device:
        devices = [tensor.device for tensor in self.tensors()] + [self.kwargs.get("device")]
        return next((device for device in devices if device and device.type != "cpu"), torch.device("cpu"))

    def is_plain(self) -> bool:
        """Whether torch would bring the call to a dense kernel, with values as they are in memory."""
        return self.kwargs.get("layout") in (None, torch.strided) and all(
            type(tensor) in PLAIN_TENSORS
            and torch_internals.is_dense(tensor)
            and not (tensor.is_conj() or torch_internals.is_lazy(tensor))
            for tensor in self.tensors()
        )

    def copy(self) -> "Call":
        """In new memory, with the same strides and offsets, and the same sharing between arguments."""
        storages: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

        def copied(tensor: torch.Tensor) -> torch.Tensor:
            if (storage := tensor.untyped_storage()) not in storages:
                storages[storage] = storage.clone()
            layout = (tensor.storage_offset(), tensor.shape, tensor.stride())
            return tensor.new_empty(0).set_(storages[storage], *layout)

        return self.map(copied)

    def map(self, change: Callable[[torch.Tensor], Any]) -> "Call":
        changed: dict[int, Any] = {}

        def visit(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                if id(value) not in changed:
                    changed[id(value)] = change(value)
                return changed[id(value)]
            return type(value)(map(visit, value)) if isinstance(value, list | tuple) else value

        return Call(self.overload, visit(self.args), {name: visit(v) for name, v in self.kwargs.items()})


class RandomState:
    """That of the generators which a call may draw from."""

    def __init__(self, call: Call) -> None:
        self._sources: list[tuple[Callable[[], torch.Tensor], Callable[[torch.Tensor], Any]]] = []
        if torch.Tag.nondeterministic_seeded in call.overload.tags:
            given = (value for value in call.arguments().values() if isinstance(value, torch.Generator))
            self._sources = [(each.get_state, each.set_state) for each in (torch.default_generator, *given)]
            if (device := call.device()).type != "cpu":
                module = torch.get_device_module(device)
                self._sources.append(
                    (lambda: module.get_rng_state(device), lambda state: module.set_rng_state(state, device))
                )
        self._states = [get() for get, _ in self._sources]

    def has_changed(self) -> bool:
        return any(
            not get().equal(state) for (get, _), state in zip(self._sources, self._states, strict=True)
        )

    def restore(self) -> None:
        for (_, set_), state in zip(self._sources, self._states, strict=True):
            set_(state)
