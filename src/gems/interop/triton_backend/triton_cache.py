"""Adds a checksum to the entries of Triton's cache that gems depends on, since Triton trusts what it finds.

Those are users' kernels on a CPU, and gems' own where a vendor's Triton compiles them.
"""

import contextlib
import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from triton.compiler import compiler

from ...runtime.locks import is_compiling
from .routing import is_cpu_active

_CHECKSUM = "gems.sha256"


class _Checked:
    """A cache manager to which a damaged entry is a missing one, so that Triton compiles it again."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def put_group(self, filename: str, group: Mapping[str, str]) -> Any:
        self._manager.put(_digest(group), _CHECKSUM)
        return self._manager.put_group(filename, group)

    def get_group(self, filename: str) -> Mapping[str, str] | None:
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):  # A garbled list of files.
            group, stored = self._manager.get_group(filename), self._manager.get_file(_CHECKSUM)
            if group and stored and Path(stored).read_bytes() == _digest(group):
                return group
        return None


def _digest(group: Mapping[str, str]) -> bytes:
    digest = hashlib.sha256()
    for name, path in sorted(group.items()):
        digest.update(name.encode() + hashlib.sha256(Path(path).read_bytes()).digest())
    return digest.hexdigest().encode()


@cache
def check_entries() -> None:
    manager_for = compiler.get_cache_manager

    def get_cache_manager(key: str) -> Any:
        return _Checked(manager_for(key)) if is_compiling.get() or is_cpu_active() else manager_for(key)

    compiler.get_cache_manager = get_cache_manager
