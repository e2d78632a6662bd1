"""The few calls of the CUDA driver that loading, launching and capturing kernels take."""

import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, NoReturn

import cffi

from ...runtime import libraries, native
from .launch import launch

_DRIVER = "libcuda.so.1"
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING
_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED: other threads may go on using CUDA.
_ffi = cffi.FFI()
_ffi.cdef("""
    int cuGetErrorString(int, const char **);
    int cuDevicePrimaryCtxRetain(uintptr_t *, int);
    int cuCtxPushCurrent_v2(uintptr_t);
    int cuCtxPopCurrent_v2(uintptr_t *);
    int cuLibraryLoadData(uintptr_t *, const char *, void *, void *, unsigned, void *, void *, unsigned);
    int cuLibraryGetKernel(uintptr_t *, uintptr_t, const char *);
    int cuKernelSetAttribute(int, int, uintptr_t, int);
    int cuKernelGetFunction(uintptr_t *, uintptr_t);
    int cuStreamCreate(uintptr_t *, unsigned);
    int cuStreamBeginCapture_v2(uintptr_t, int);
    int cuStreamEndCapture(uintptr_t, uintptr_t *);
    int cuGraphInstantiateWithFlags(uintptr_t *, uintptr_t, unsigned long long);
    int cuGraphLaunch(uintptr_t, uintptr_t);
    int cuGraphDestroy(uintptr_t);
    int cuGraphExecDestroy(uintptr_t);
""")


class Handles(NamedTuple):
    function: int  # A CUfunction, loaded in the primary context.
    kernel: int  # A CUkernel, which the driver loads into any other context that launches it.


@cache
def _cuda() -> Any:
    return _ffi.dlopen(_DRIVER)


def fail(status: int) -> NoReturn:
    text: Any = _ffi.new("const char **")
    _cuda().cuGetErrorString(status, text)
    message: Any = _ffi.string(text[0]) if text[0] else b"%d" % status
    raise RuntimeError(f"CUDA error: {message.decode()}")


def _check(status: int) -> None:
    if status:
        fail(status)


def _handle(function: Callable[..., int], *arguments: Any) -> int:
    handle: Any = _ffi.new("uintptr_t *")
    _check(function(handle, *arguments))
    return int(handle[0])


@cache
def context_of(device: int) -> int:
    """The primary one, which torch uses."""
    return _handle(_cuda().cuDevicePrimaryCtxRetain, device)


def load(cubin: bytes, name: str, shared_bytes: int, device: int) -> Handles:
    """Leaves the thread's current context as it was."""
    cuda, no_options = _cuda(), (_ffi.NULL, _ffi.NULL, 0)
    _check(cuda.cuCtxPushCurrent_v2(context_of(device)))
    try:
        library = _handle(cuda.cuLibraryLoadData, cubin, *no_options, *no_options)  # The JIT's, and its own.
        kernel = _handle(cuda.cuLibraryGetKernel, library, name.encode())
        _check(cuda.cuKernelSetAttribute(_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes, kernel, device))
        return Handles(_handle(cuda.cuKernelGetFunction, kernel), kernel)
    finally:
        cuda.cuCtxPopCurrent_v2(_ffi.new("uintptr_t *"))


def create_stream() -> int:
    return _handle(_cuda().cuStreamCreate, _NON_BLOCKING)


class Graph:
    """What `enqueue` puts on `stream`. Capturing runs none of it.

    torch.cuda.CUDAGraph would also capture the generator, and so break other threads' random ops meanwhile.
    """

    def __init__(self, enqueue: Callable[[], object], stream: int) -> None:
        cuda = _cuda()
        _check(cuda.cuStreamBeginCapture_v2(stream, _RELAXED))
        try:
            enqueue()  # A launch that fails makes the end of the capture fail.
        finally:
            captured = _handle(lambda graph: cuda.cuStreamEndCapture(stream, graph))
        try:
            self._executable = _handle(cuda.cuGraphInstantiateWithFlags, captured, 0)
        finally:
            cuda.cuGraphDestroy(captured)
        weakref.finalize(self, cuda.cuGraphExecDestroy, self._executable).atexit = False

    def replay(self, stream: int) -> None:
        _check(_cuda().cuGraphLaunch(self._executable, stream))


@cache
def launch_address() -> int:
    """Of the native function that takes a `launch.Launch`, and returns the driver's status."""
    cuda = libraries.load(_DRIVER)
    assert cuda
    return native.load(launch, find=lambda name: cuda.address(name) or native.resolve(name)).address(launch)
