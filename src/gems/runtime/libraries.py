"""Addresses of symbols in shared libraries, through cffi."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cffi

ffi = cffi.FFI()
ffi.cdef("void *dlopen(const char *, int); void *dlsym(void *, const char *);")
_loader: Any = ffi.dlopen(None)


@dataclass(frozen=True)
class Library:
    handle: object

    def address(self, symbol: str) -> int:
        """Zero when neither the library nor those that it depends on has the symbol."""
        return int(ffi.cast("uintptr_t", _loader.dlsym(self.handle, symbol.encode())))


def load(path: str) -> Library | None:
    handle = _loader.dlopen(os.fsencode(path), os.RTLD_LAZY)
    return Library(handle) if handle else None


def torch_library_path() -> str:
    import torch  # It loads the library, and before it those that the library could not find by itself.

    path = Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
    return str(path) if path.exists() else path.name  # A distribution may keep it with other libraries.


@cache
def torch_cpu() -> Library:
    """libtorch_cpu, through which c10 and torch's OpenMP runtime are found too."""
    library = load(path := torch_library_path())
    if library is None:
        raise RuntimeError(f"gems cannot load {path}")
    return library
