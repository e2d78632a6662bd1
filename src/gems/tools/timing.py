"""Clocks for a call on any device, and the device's measured limits."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import torch

from ..interop.torch_internals import keep_busy

Call = Callable[[], Any]

# A CPU's time is the median of up to this many batches, which drops those that an interruption slowed.
_BATCHES = 15
# Untimed calls before a CPU's batches: twice as many as the heap takes to settle after a switch.
_SETTLING_CALLS = 40
_MOST_QUEUED_CALLS = 50  # A full launch queue would block the host, and be timed as its work.
# About a GPU's clock. It only sizes the wait that keeps the device busy while a call is queued.
_CYCLES_PER_SECOND = 2e9


@dataclass(frozen=True)
class Times:
    """Seconds for one call: all of it, its kernels alone, and the host's part alone."""

    call: float
    kernel: float | None = None
    host: float | None = None


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.get_device_module(device.type).synchronize()


def wall_time(call: Call, device: torch.device, repeats: int = 1) -> Times:
    """Calls back to back. On an accelerator, the host's part ends when the work is queued."""
    synchronize(device)
    with _without_collections():
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        queued = time.perf_counter()
        synchronize(device)
        end = time.perf_counter()
    return Times((end - start) / repeats, host=None if device.type == "cpu" else (queued - start) / repeats)


def sample(call: Call, device: torch.device, seconds: float) -> Times:
    """One measurement of about `seconds`, after a call that warms the caches."""
    first = wall_time(call, device)
    if device.type == "cpu":
        if first.call > 10 * seconds:  # warming is worth nothing to so long a call
            return first
        # Switching gems moves malloc to fresh blocks, which take some twenty calls to settle in the cache.
        once = wall_time(call, device).call
        if settling := min(_SETTLING_CALLS, int(2 * seconds / once)):
            once = wall_time(call, device, settling).call
        repeats = max(1, int(seconds / once))
        batches = min(repeats, _BATCHES)
        return Times(
            statistics.median(wall_time(call, device, repeats // batches).call for _ in range(batches))
        )
    repeats = min(max(3, int(seconds / wall_time(call, device).call)), _MOST_QUEUED_CALLS)
    whole = wall_time(call, device, repeats)
    return Times(whole.call, _device_time(call, device, repeats, whole.host or 0.0), whole.host)


def _device_time(call: Call, device: torch.device, repeats: int, host_seconds: float) -> float:
    """The median time between events around a call, with a cold L2 cache and no wait for the host."""
    module, evictor = torch.get_device_module(device.type), _cache_evictor(device)
    events = [(module.Event(enable_timing=True), module.Event(enable_timing=True)) for _ in range(repeats)]
    head_start = int(_CYCLES_PER_SECOND * min(2 * host_seconds + 50e-6, 2e-3))
    with _without_collections():
        for start, end in events:
            keep_busy(module, head_start)  # while the host queues the call
            evictor.zero_()
            start.record()
            call()
            end.record()
        synchronize(device)
    return float(statistics.median(start.elapsed_time(end) for start, end in events)) / 1e3


@cache
def _cache_evictor(device: torch.device) -> torch.Tensor:
    return torch.empty(2**26, dtype=torch.int32, device=device)  # 256 MiB: several times any L2 cache


@contextmanager
def _without_collections() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def cpu_host_time(call: Call, call_seconds: float) -> float:
    """The part of a call on the CPU that is spent outside compiled kernels."""
    from ..runtime.threads import timing_kernels  # A GPU never needs the CPU's threads.

    outside = []
    with timing_kernels() as in_kernels:
        call()
        for _ in range(min(max(3, int(0.01 / call_seconds)), 200)):
            before, start = in_kernels(), time.perf_counter()
            call()
            outside.append(time.perf_counter() - start - (in_kernels() - before))
    return statistics.median(outside)


def roofline(
    device: torch.device, dtype: torch.dtype, traffic: int, flops: int
) -> tuple[Literal["bandwidth", "flops"], float]:
    """Which ceiling binds this work, and the seconds that it would take at that ceiling."""
    moving = traffic / bandwidth_ceiling(device, traffic)
    computing = flops / flop_ceiling(device, dtype) if flops and dtype.is_floating_point else 0.0
    return ("flops", computing) if computing > moving else ("bandwidth", moving)


def bandwidth_ceiling(device: torch.device, footprint: int) -> float:
    """Bytes a second: stock torch's best at copying or reading. Call this with gems disabled.

    A CPU is timed with warm caches, so its ceiling is taken on about as much memory as the call touches.
    """
    size = 1 << min(max(footprint.bit_length() - 1, 16), 28) if device.type == "cpu" else 1 << 30
    return _bandwidth(device, size, torch.get_num_threads())


def flop_ceiling(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second in stock torch's large matmul. A CPU can always widen a dtype to fp32."""
    dtypes = {dtype, torch.promote_types(dtype, torch.float32)} if device.type == "cpu" else {dtype}
    return max(_flop_rate(device, each, torch.get_num_threads()) for each in dtypes)


@cache
def _bandwidth(device: torch.device, size: int, threads: int) -> float:
    memory = torch.ones(size // 4, device=device)
    source, destination = memory.chunk(2)
    return size / min(_best(lambda: destination.copy_(source), device), _best(memory.sum, device))


@cache
def _flop_rate(device: torch.device, dtype: torch.dtype, threads: int) -> float:
    size = 8192 if device.type != "cpu" else 1024 if threads < 8 else 2048
    a = torch.randn(size, size, device=device).to(dtype)
    return 2 * size**3 / _best(lambda: torch.nn.functional.linear(a, a), device)


def _best(call: Call, device: torch.device) -> float:
    samples = [sample(call, device, 0.004) for _ in range(3)]
    return min(times.kernel or times.call for times in samples)


def format_seconds(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    value, unit = (
        (seconds, "s")
        if seconds >= 1
        else (1e3 * seconds, "ms")
        if seconds >= 1e-3
        else (1e6 * seconds, "us")
    )
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"
