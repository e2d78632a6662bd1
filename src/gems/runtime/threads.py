"""Runs a kernel's programs on torch's OpenMP threads. threads.ll has the native side."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from . import cache as disk
from . import libraries, llvm

_TORCH_THREAD_COUNT = "_ZN2at15get_num_threadsEv"  # at::get_num_threads()
_SOFT_PAUSE = 1  # omp_pause_soft


@cache
def entry_point() -> Callable[[bytes], int]:
    """Takes a header and the packed arguments; returns 0, or a status for `Kernel.fail`."""
    torch_cpu, target = libraries.torch_cpu(), llvm.host_target()
    if not torch_cpu.address("GOMP_parallel"):
        raise RuntimeError("gems runs CPU kernels on torch's OpenMP threads, which this build of torch lacks")
    source = Path(__file__).with_suffix(".ll").read_text()
    code = disk.fetch(f"{llvm.VERSION} {target} {source}", lambda: llvm.object_code(source, target))
    imports = {name: torch_cpu.address(name) for name in ("GOMP_parallel", "omp_get_thread_num")}
    imports["torch_thread_count"] = torch_cpu.address(_TORCH_THREAD_COUNT)
    initialise, launch = llvm.link(code, imports, ["gems_initialise", "gems_launch"])
    if libraries.ffi.cast("int (*)(void)", initialise)():
        raise OSError("gems could not create a thread-local key")
    run: Callable[[bytes], int] = libraries.ffi.cast("int64_t (*)(const char *)", launch)
    return run


@cache
def stop_threads_before_forks() -> None:
    """A child would wait for ever for its parent's threads. The next parallel launch starts them again.

    torch hangs in that way too, but only on tensors several times as large as those that gems threads.
    """
    if address := libraries.torch_cpu().address("omp_pause_resource_all"):
        os.register_at_fork(before=partial(libraries.ffi.cast("int (*)(int)", address), _SOFT_PAUSE))
