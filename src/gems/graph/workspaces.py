"""Memory for a plan's temporaries. On a CPU it is kept from call to call, since fresh pages are slow."""

import weakref

import torch

from ..backends.backend import Backend

_shared: "weakref.WeakValueDictionary[torch.device, Workspaces]" = weakref.WeakValueDictionary()


class Workspaces:
    """One for each call that runs at the same time, shared by all graphs on a device, and freed with them."""

    def __init__(self, backend: Backend, device: torch.device) -> None:
        self._backend, self._device = backend, device
        self._idle: list[torch.Tensor] = []

    @classmethod
    def on(cls, backend: Backend, device: torch.device) -> "Workspaces":
        return _shared.setdefault(device, cls(backend, device))

    def take(self, size: int) -> torch.Tensor:
        try:
            workspace = self._idle.pop()
        except IndexError:
            return self._allocate(size)
        if workspace.numel() >= size:
            return workspace
        del workspace
        return self._allocate(size + size // 8)  # A size that has grown once tends to grow again.

    def give_back(self, workspace: torch.Tensor) -> None:
        if self._backend.is_cpu:  # A GPU's allocator caches by itself, and knows the streams.
            self._idle.append(workspace)

    def _allocate(self, size: int) -> torch.Tensor:
        if self._backend.allocator:
            return self._backend.allocator(size)((size,), (1,), torch.uint8)
        return torch.empty(size, dtype=torch.uint8, device=self._device)
