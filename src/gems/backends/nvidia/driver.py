"""The few calls of the CUDA driver that loading and launching a kernel take."""

from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import cffi

from ...runtime import libraries, native
from .launch import launch

_DRIVER = "libcuda.so.1"
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_ffi = cffi.FFI()
_ffi.cdef("""
    int cuGetErrorString(int, const char **);
    int cuDevicePrimaryCtxRetain(uintptr_t *, int);
    int cuCtxSetCurrent(uintptr_t);
    int cuModuleLoadData(uintptr_t *, const char *);
    int cuModuleGetFunction(uintptr_t *, uintptr_t, const char *);
    int cuFuncSetAttribute(uintptr_t, int, int);
""")


@cache
def _cuda() -> Any:
    return _ffi.dlopen(_DRIVER)


def fail(status: int) -> NoReturn:
    text: Any = _ffi.new("const char **")
    _cuda().cuGetErrorString(status, text)
    message: Any = _ffi.string(text[0]) if text[0] else b"%d" % status
    raise RuntimeError(f"CUDA error: {message.decode()}")


def _handle(function: Callable[..., int], *arguments: Any) -> int:
    handle: Any = _ffi.new("uintptr_t *")
    if status := function(handle, *arguments):
        fail(status)
    return int(handle[0])


@cache
def context_of(device: int) -> int:
    """The primary one, which torch uses."""
    return _handle(_cuda().cuDevicePrimaryCtxRetain, device)


def load(cubin: bytes, name: str, shared_bytes: int, device: int) -> int:
    """Returns the function's handle. `device` must be torch's current one."""
    cuda = _cuda()
    cuda.cuCtxSetCurrent(context_of(device))
    function = _handle(cuda.cuModuleGetFunction, _handle(cuda.cuModuleLoadData, cubin), name.encode())
    if status := cuda.cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes):
        fail(status)
    return function


@cache
def launch_address() -> int:
    """Of the native function that takes a `launch.Launch`, and returns the driver's status."""
    cuda = libraries.load(_DRIVER)
    assert cuda
    return native.load(launch, find=lambda name: cuda.address(name) or native.resolve(name)).address(launch)
