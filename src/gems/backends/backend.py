"""The description of a vendor: all that ops and dispatch know about it."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import torch

from .launching import CompiledLauncher, Launcher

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
    # What a table's `only_on` may name: an architecture or an instruction set.
    features: Callable[[], frozenset[str]] = frozenset
    # How many programs run side by side, where tiles are cut to share the work evenly.
    workers: Callable[[], int] = lambda: 128
    # The rest is private to gems.
    launcher: Callable[[], Launcher] = CompiledLauncher
    # Given a size in bytes, a function of shape, strides and dtype; by default torch's own.
    allocator: Callable[[int], Callable[..., torch.Tensor]] | None = None
    # Modules whose `@op(..., vendor=name)` replace single ops.
    overrides: tuple[str, ...] = ()

    @property
    def is_cpu(self) -> bool:
        return self.device_type == "cpu"
