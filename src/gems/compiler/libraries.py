"""Addresses of symbols in shared libraries, through cffi."""

import os
from dataclasses import dataclass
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
