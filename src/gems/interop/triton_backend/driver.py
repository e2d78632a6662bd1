"""The Triton driver for CPUs."""

import time
from collections.abc import Callable
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from .compiler import CPU_TARGET

# Host code divides these by each other to size its grid. A CPU has no such limits, so they are nominal: the
# device's are an A100's, and a kernel's are small enough for one program of 32 warps to fit.
NOMINAL_PROPERTIES = {
    "max_shared_mem": 166_912,
    "max_num_regs": 65_536,
    "max_threads_per_sm": 2048,
    "warpSize": 32,
    "sm_clock_rate": 1_410_000,  # kHz
    "mem_clock_rate": 1_215_000,
    "mem_bus_width": 5120,
}
REGISTERS_OF_A_KERNEL = 64
SHARED_BYTES_OF_A_KERNEL = 16_384


class _Utilities:
    """What `CompiledKernel` asks of a device."""

    def get_device_properties(self, device: Any) -> dict[str, int]:
        import torch

        return {**NOMINAL_PROPERTIES, "multiprocessor_count": torch.get_num_threads()}

    def load_binary(self, name: str, binary: bytes, shared: int, device: Any) -> tuple[Any, ...]:
        from .launcher import Program

        program, spills, most_threads = Program(binary.decode()), 0, 1 << 30
        return program, program, REGISTERS_OF_A_KERNEL, spills, most_threads

    def unload_module(self, module: Any) -> None:
        """Native code stays loaded for the life of the process."""


class _Event:
    def __init__(self, enable_timing: bool = True) -> None:
        self.seconds = 0.0

    def record(self) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return 1e3 * (end.seconds - self.seconds)


class _Clock:
    """The part of `torch.cuda` that `do_bench` times with."""

    Event = _Event

    def synchronize(self) -> None:
        """A CPU launch has finished when it returns."""


class CPUDriver(DriverBase):
    utils = _Utilities()

    @classmethod
    def is_active(cls) -> bool:
        """Triton allows one active driver, so this one yields to any other."""
        from triton.backends import backends

        return not any(b.driver.is_active() for b in backends.values() if not issubclass(b.driver, CPUDriver))

    @property
    def launcher_cls(self) -> type:
        from .launcher import CPULauncher

        return CPULauncher

    def get_current_device(self) -> str:
        return "cpu"

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return CPU_TARGET

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def map_python_to_cpp_type(self, ty: str) -> str:
        return "void*" if ty.startswith("*") else "double" if ty[0] in "fb" else "int64_t"

    def get_benchmarker(self) -> Callable[..., Any]:
        from triton.testing import do_bench

        benchmarker: Callable[..., Any] = do_bench
        return benchmarker

    def get_device_interface(self) -> _Clock:
        return _Clock()

    def get_empty_cache_for_benchmark(self) -> None:
        """Timings are taken warm: a CPU's caches hold what a real workload has just made."""

    def clear_cache(self, cache: None) -> None:
        """See `get_empty_cache_for_benchmark`."""
