"""Finds the vendor: the one that `GEMS_VENDOR` names, or else the first whose device is present."""

import contextlib
import os
from contextlib import AbstractContextManager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import torch

from ..userfiles import UserError
from .backend import Backend
from .cpu import CPU
from .nvidia import NVIDIA
from .others import OTHERS
from .vendor import Vendor


class _AbsentDevice(UserError, RuntimeError):
    """The command line shows it as one line."""


@cache
def known_backends() -> dict[str, Backend]:
    """In the order of detection. A plug-in goes first, and replaces a built-in one of its name."""
    backends: dict[str, Backend] = {}
    for backend in (*map(_load, entry_points(group="gems.vendors")), *OTHERS, NVIDIA, CPU):
        backends.setdefault(backend.name, backend)
    return backends


def _load(point: EntryPoint) -> Backend:
    backend = point.load()
    if not isinstance(backend, Backend) or not backend.name.islower():
        raise UserError(f"the plug-in {point.value} must be a gems.plugin.Backend with a lower-case name")
    return backend


def selected_backend() -> Backend:
    return _select(os.environ.get("GEMS_VENDOR", "").strip())


@cache
def _select(wanted: str) -> Backend:
    backends = known_backends()
    if not wanted:
        return next(backend for backend in backends.values() if backend.is_present())
    backend = backends.get("arm" if wanted.lower() == "cpu" else wanted.lower())
    if backend and backend.is_present():
        return backend
    present = [name for name, other in backends.items() if other.is_present()]
    choices = f"The choices are {', '.join(sorted([*backends, 'cpu']))}; present here: {', '.join(present)}."
    if backend:
        raise _AbsentDevice(f"GEMS_VENDOR is {wanted!r}, but no such device is present. {choices}")
    raise UserError(f"GEMS_VENDOR is {wanted!r}, which is no vendor. {choices}")


def present_backends() -> dict[str, Backend]:
    """By device type: the selected vendor, and for other types the first that is present.

    Looking for an accelerator starts its driver. So if the CPU is selected, only `backend_for` does that.
    """
    selected = selected_backend()
    return {"cpu": selected} if selected.is_cpu else _present_beside(selected)


@cache  # Detection searches the disk, and a tuned kernel asks at every launch.
def _present_beside(selected: Backend) -> dict[str, Backend]:
    backends = {selected.device_type: selected}
    for backend in known_backends().values():
        if backend.device_type not in backends and backend.is_present():
            backends[backend.device_type] = backend
    return backends


def backend_for(device: str | torch.device) -> Backend:
    selected, device_type = selected_backend(), str(device).partition(":")[0]
    if device_type == selected.device_type:
        return selected
    backends = _present_beside(selected)
    if backend := backends.get(device_type):
        return backend
    raise ValueError(f"gems finds no device {device!r}; present here: {', '.join(backends)}")


def vendor() -> Vendor | str:
    """The selected vendor; for a plug-in that `Vendor` does not list, its name."""
    name = selected_backend().name
    return Vendor.__members__.get(name.upper(), name)


def device() -> torch.device:
    """The selected vendor's device."""
    return torch.device(selected_backend().device_type)


def get_torch_device_ctx(device: torch.device | str | int | None = None) -> AbstractContextManager[Any]:
    """Makes `device`, or the vendor's current one, current. Does nothing on a CPU."""
    kind = (
        torch.device(device).type
        if isinstance(device, torch.device | str)
        else selected_backend().device_type
    )
    return contextlib.nullcontext() if kind == "cpu" else torch.get_device_module(kind).device(device)
