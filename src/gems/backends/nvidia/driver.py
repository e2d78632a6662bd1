"""The few calls of the CUDA driver that loading and launching a kernel take."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import cffi

from ...runtime import llvm

_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_ffi = cffi.FFI()
_ffi.cdef("""
    int cuGetErrorString(int, const char **);
    int cuDevicePrimaryCtxRetain(uintptr_t *, int);
    int cuCtxGetCurrent(uintptr_t *);
    int cuCtxSetCurrent(uintptr_t);
    int cuModuleLoadData(uintptr_t *, const char *);
    int cuModuleGetFunction(uintptr_t *, uintptr_t, const char *);
    int cuFuncSetAttribute(uintptr_t, int, int);
    int cuLaunchKernel();
""")


@cache
def _cuda() -> Any:
    return _ffi.dlopen("libcuda.so.1")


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
def entry_point() -> Callable[[bytes], int]:
    """Takes the buffer that launch.ll describes, and returns the driver's status."""
    code = llvm.object_code(Path(__file__).with_name("launch.ll").read_text(), llvm.host_target())
    names = ("cuCtxGetCurrent", "cuCtxSetCurrent", "cuLaunchKernel")
    imports = {name: int(_ffi.cast("uintptr_t", _ffi.addressof(_cuda(), name))) for name in names}
    (address,) = llvm.link(code, imports, ["gems_cuda_launch"])
    run: Any = _ffi.cast("int (*)(const char *)", address)
    return run
