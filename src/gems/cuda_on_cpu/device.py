"""The one GPU, as `torch.cuda`, `torch.accelerator` and Triton's driver describe it."""

import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch

from ..interop import torch_patching
from ..interop.triton_backend.driver import NOMINAL_PROPERTIES, CPUDriver
from .callers import caller_sees_cuda, calling_module
from .placement import CPU, CUDA, is_cuda
from .replacing import refusal, replace

_NAME = "CPU (gems --cuda-on-cpu)"
_NOT_IMITATED = """
    caching_allocator_alloc clock_rate cudart current_blas_handle device_memory_used get_stream_from_external
    graph_pool_handle list_gpu_processes make_graphed_callables memory_snapshot memory_summary memory_usage
    power_draw temperature utilization
"""
_CLASSES_NOT_IMITATED = "CUDAGraph ExternalStream MemPool graph"
_WITHOUT_EFFECT = """
    empty_cache init ipc_collect reset_accumulated_memory_stats reset_max_memory_allocated
    reset_max_memory_cached reset_peak_memory_stats
"""
_COUNTERS = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"


def _memory(kind: str) -> int:
    return os.sysconf(kind) * os.sysconf("SC_PAGE_SIZE")


@dataclass(frozen=True)
class DeviceProperties:
    """Compute capability 8.0 has bf16, and keeps libraries from the assembly that they use on later GPUs."""

    name: str = _NAME
    gcnArchName: str = _NAME
    major: int = 8
    minor: int = 0
    multi_processor_count: int = field(default_factory=torch.get_num_threads)
    total_memory: int = _memory("SC_PHYS_PAGES")
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    warp_size: int = NOMINAL_PROPERTIES["warpSize"]
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = NOMINAL_PROPERTIES["max_threads_per_sm"]
    regs_per_multiprocessor: int = NOMINAL_PROPERTIES["max_num_regs"]
    shared_memory_per_block: int = 48 * 1024
    shared_memory_per_block_optin: int = NOMINAL_PROPERTIES["max_shared_mem"]
    shared_memory_per_multiprocessor: int = NOMINAL_PROPERTIES["max_shared_mem"] + 1024
    L2_cache_size: int = 40 * 2**20
    clock_rate: int = NOMINAL_PROPERTIES["sm_clock_rate"]
    memory_clock_rate: int = NOMINAL_PROPERTIES["mem_clock_rate"]
    memory_bus_width: int = NOMINAL_PROPERTIES["mem_bus_width"]
    uuid: str = "00000000-0000-0000-0000-000000000000"


def check_device(device: Any = None) -> None:
    """A negative index selects nothing. "cpu" is what Triton's driver calls the current device."""
    if device is None or (isinstance(device, int) and device < 0):
        return
    if not is_cuda(device) and torch.device(device).type != "cpu":
        raise ValueError(f"Expected a cuda device, but got: {device}")


class DeviceGuard(AbstractContextManager[None]):
    def __init__(self, device: Any) -> None:
        check_device(device)
        self.idx = 0

    def __exit__(self, *exception: object) -> None:
        """There is no other device to go back to."""


class TensorsDeviceGuard(DeviceGuard):
    def __init__(self, obj: Any) -> None:
        super().__init__(None)


class IndexGuard(DeviceGuard):
    """That of `torch.accelerator`, which Dynamo must be able to tell from `torch.cuda`'s."""


def _of_the_device(answer: Callable[[], Any]) -> Callable[..., Any]:
    def ask(device: Any = None) -> Any:
        check_device(device)
        return answer()

    return ask


def _only_to_users(answer: Any, truth: Any) -> Callable[..., Any]:
    def ask(*args: Any, **kwargs: Any) -> Any:
        is_for_users = caller_sees_cuda() or calling_module() == torch_patching.DYNAMOS_CONSTANT_FOLDER
        return answer if is_for_users else truth

    return ask


def _constant(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


@cache  # So that it warns once.
def _uncounted_bytes() -> int:
    warnings.warn(
        "gems' --cuda-on-cpu counts no GPU memory: the counters stay 0", RuntimeWarning, stacklevel=3
    )
    return 0


def _shared_by_both_modules() -> dict[str, Any]:
    return {
        "is_available": _only_to_users(True, False),
        "device_count": _only_to_users(1, 0),
        "synchronize": _of_the_device(lambda: None),  # All work has finished when its call returns.
        **{name: _constant(None) for name in _WITHOUT_EFFECT.split()},
        **{name: _of_the_device(_uncounted_bytes) for name in _COUNTERS.split()},
        "memory_stats": refusal("memory_stats"),
    }


def _free_and_total_memory() -> tuple[int, int]:
    """Linux counts the page cache as available, but not as free."""
    with open("/proc/meminfo") as lines:
        available = next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable:"))
    return 1024 * available, DeviceProperties.total_memory


def install() -> None:
    capability = DeviceProperties.major, DeviceProperties.minor
    cuda = _shared_by_both_modules() | {
        "is_initialized": _only_to_users(True, False),
        "current_device": _constant(0),
        "set_device": _of_the_device(lambda: None),
        "device": DeviceGuard,
        "device_of": TensorsDeviceGuard,
        "get_device_properties": _of_the_device(DeviceProperties),
        "get_device_name": _of_the_device(lambda: _NAME),
        "get_device_capability": _of_the_device(lambda: capability),
        "is_bf16_supported": _constant(True),
        "is_tf32_supported": _constant(False),
        "is_current_stream_capturing": _constant(False),
        "mem_get_info": _of_the_device(_free_and_total_memory),
        torch_patching.CUDA_INITIALISER: refusal("This use of CUDA"),
        torch_patching.CUDA_PROPERTIES_TYPE: DeviceProperties,
        torch_patching.CUDA_SLEEP: _constant(None),
        **{name: _of_the_device(lambda: 0) for name in torch_patching.CUDA_DEVICE_SWITCHES},
        **{name: refusal(f"torch.cuda.{name}") for name in _NOT_IMITATED.split()},
    }
    accelerator = _shared_by_both_modules() | {
        "current_accelerator": _only_to_users(torch.device("cuda"), None),
        "current_device_index": _constant(0),
        "set_device_index": _of_the_device(lambda: None),
        "device_index": IndexGuard,
        "get_memory_info": _of_the_device(_free_and_total_memory),
    }
    profiling = {
        name: _constant(0) for name in ("range_push", "range_pop", "range_start", "range_end", "mark")
    }
    for module, stand_ins in (
        (torch.cuda, cuda),
        (torch.accelerator, accelerator),
        (torch.cuda.nvtx, profiling),
    ):
        for name, stand_in in stand_ins.items():
            replace(module, name, stand_in)
    for name in _CLASSES_NOT_IMITATED.split():  # They stay classes, for annotations and `isinstance`.
        replace(getattr(torch.cuda, name), "__new__", staticmethod(refusal(f"torch.cuda.{name}")))
    replace(CPUDriver, "get_active_torch_device", _only_to_users(CUDA, CPU))
