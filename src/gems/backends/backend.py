"""The description of a vendor: all that ops and dispatch know about it."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache, wraps
from pathlib import Path
from typing import TypeVar

import torch

from .launching import CompiledLauncher, Launcher

T = TypeVar("T")

GPU_TABLES = Path(__file__).parent / "gpu"


@dataclass(frozen=True, eq=False)
class Backend:
    name: str
    device_type: str
    dispatch_key: str
    is_present: Callable[[], bool]
    _: KW_ONLY
    missing_dtypes: frozenset[torch.dtype] = frozenset()
    max_warps: int = 32
    max_grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    # Folders with `tiles/*.toml` and `defaults.toml`; an earlier one goes before a later.
    tables: tuple[Path, ...] = (GPU_TABLES,)
    # What a table's `only_on` may name: an architecture or an instruction set. Of the current device.
    features: Callable[[], frozenset[str]] = frozenset
    # How many programs run side by side, where tiles are cut to share the work evenly.
    workers: Callable[[], int] = lambda: 128
    # The rest is private to gems.
    max_programs: int | None = None  # In a whole grid, where that is limited too.
    # Whether a tensor's memory is laid out in a way that its strides do not tell.
    has_private_format: Callable[[torch.Tensor], bool] | None = None
    launcher: Callable[[], Launcher] = CompiledLauncher
    # Given a size in bytes, a function of shape, strides and dtype; by default torch's own.
    allocator: Callable[[int], Callable[..., torch.Tensor]] | None = None
    # Modules whose `@op(..., vendor=name)` replace single ops.
    overrides: tuple[str, ...] = ()

    @property
    def is_cpu(self) -> bool:
        return self.device_type == "cpu"


def cache_per_device(function: Callable[[Backend], T]) -> Callable[[Backend], T]:
    """For a function that describes the vendor's current device. One machine's GPUs may differ."""

    @cache
    def of_device(backend: Backend, index: int) -> T:
        return function(backend)

    @wraps(function)
    def of_current_device(backend: Backend) -> T:
        index = 0 if backend.is_cpu else torch.get_device_module(backend.device_type).current_device()
        return of_device(backend, index)

    of_current_device.cache_clear = of_device.cache_clear  # type: ignore[attr-defined]
    return of_current_device
