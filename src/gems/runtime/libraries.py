"""Addresses of symbols in shared libraries, through cffi."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cffi

ffi = cffi.FFI()
ffi.cdef("""
    void *dlopen(const char *, int);
    void *dlsym(void *, const char *);
    long syscall(long, ...);
    unsigned long getauxval(unsigned long);
""")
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


def request_amx() -> bool:
    """Linux lets a process use AMX's registers only once it has asked, because they enlarge signal frames."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    arguments = (ffi.cast("long", each) for each in (request_permission, tile_data))
    return sys.platform == "linux" and _loader.syscall(arch_prctl, *arguments) == 0


def hardware_capabilities() -> int:
    """The instructions that Linux lets this process use: `AT_HWCAP`, with `AT_HWCAP2` from bit 64 on."""
    at_hwcap, at_hwcap2 = 16, 26
    return int(_loader.getauxval(at_hwcap) | _loader.getauxval(at_hwcap2) << 64)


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


def bound_by_torch(symbol: str) -> int:
    """The definition that torch's own calls reach, or zero.

    The dynamic linker looks in the global scope first. That is where a preloaded OpenMP runtime or
    allocator takes the place of the one that torch was linked with.
    """
    own = _torch_libraries()
    return Library(ffi.NULL).address(symbol) or own.address(symbol)


@cache
def _torch_libraries() -> Library:
    """libtorch holds no code, but depends on the library of each device that this build has."""
    return load(str(Path(torch_library_path()).with_name("libtorch.so"))) or torch_cpu()


@cache
def packed_function(address: int) -> Callable[[bytes], int]:
    """A native function that takes one block of memory and returns a status. It runs without the GIL."""
    function: Any = ffi.cast("int64_t (*)(const char *)", address)
    return function
