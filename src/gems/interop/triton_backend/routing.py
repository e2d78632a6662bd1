"""Sends each launch to the driver that can reach its tensors, where a GPU and the CPU share a process.

Triton has one active driver for the whole process. Here a thread may borrow another for one call.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from triton.compiler import CompiledKernel
from triton.runtime import Autotuner, JITFunction, driver

from .driver import CPUDriver

CPU_DRIVER = CPUDriver()


class _Borrowed(threading.local):
    driver: Any = None


_borrowed = _Borrowed()


@contextmanager
def using(chosen: Any) -> Iterator[None]:
    """Makes a driver the active one, for this thread alone."""
    outer, _borrowed.driver = _borrowed.driver, chosen
    try:
        yield
    finally:
        _borrowed.driver = outer


def is_cpu_active() -> bool:
    """Unlike `driver.active`, this never starts a driver."""
    return isinstance(_borrowed.driver or driver._active, CPUDriver)


def _tensors(arguments: Iterable[Any], tensor_type: type) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, tensor_type):
            yield argument
        elif isinstance(argument, tuple):
            yield from _tensors(argument, tensor_type)
        elif isinstance(base := getattr(argument, "base", None), tensor_type):
            yield base  # Of a descriptor, or of `triton.reinterpret`.


def _other_driver(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The driver for a launch that the active one would refuse, else None."""
    active = driver.active
    if isinstance(active, CPUDriver):
        is_alone = isinstance(driver.default, CPUDriver)
        if is_alone or _borrowed.driver is not None:
            return None
    elif args and getattr(args[0], "is_cuda", False):
        return None
    if (torch := sys.modules.get("torch")) is None:
        return None
    tensors = list(_tensors((*args, *kwargs.values()), torch.Tensor))
    is_on_cpu = all(tensor.is_cpu for tensor in tensors)
    if isinstance(active, CPUDriver):  # Inductor leaves it active after compiling for the CPU.
        return None if is_on_cpu else driver.default
    from ..torch_internals import is_gpu_lost_to_a_fork  # Only now is torch known to be imported.

    # A GPU can reach pinned memory, so such a launch stays where it always went.
    # A forked child can neither use its parent's GPU nor ask whether memory is pinned.
    if is_on_cpu and (is_gpu_lost_to_a_fork() or not all(tensor.is_pinned() for tensor in tensors)):
        return CPU_DRIVER
    return None


@cache
def _shortcut() -> Callable[..., Any]:
    from .shortcut import launch  # It imports torch.

    return launch


def _route_launches(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def routed(self: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if type(driver._active) is type(driver._default) is CPUDriver and not warmup:
            return _shortcut()(self, run, grid, args, kwargs)
        if (other := _other_driver(args, kwargs)) is None:
            return run(self, *args, grid=grid, warmup=warmup, **kwargs)
        with using(other):
            if other is CPU_DRIVER and not warmup:
                return _shortcut()(self, run, grid, args, kwargs)
            kernel = run(self, *args, grid=grid, warmup=warmup, **kwargs)
            if isinstance(kernel, CompiledKernel):
                kernel._init_handles()  # After a mere warm-up, the wrong driver would do it later.
            return kernel

    return routed


def _route_tuning(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def routed(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (other := _other_driver(args, kwargs)) is None:
            return run(self, *args, **kwargs)
        # The best configuration for a CPU may not even fit a GPU, and Triton's key names no device.
        usual = self.cache
        if other is CPU_DRIVER:
            self.cache = vars(self).setdefault("cpu_cache", {})
        try:
            with using(other):
                return run(self, *args, **kwargs)
        finally:
            self.cache = usual

    return routed


def _route_unloading(unload: Callable[[Any], None]) -> Callable[[Any], None]:
    @wraps(unload)
    def routed(self: Any) -> None:
        if self.module is not None and self.metadata.target.backend != "cpu":
            unload(self)

    return routed


def route_by_device() -> None:
    shared = type(driver).active.fget
    type(driver).active = property(lambda self: _borrowed.driver or shared(self))
    JITFunction.run = _route_launches(JITFunction.run)
    Autotuner.run = _route_tuning(Autotuner.run)
    if hasattr(CompiledKernel, "__del__"):
        CompiledKernel.__del__ = _route_unloading(CompiledKernel.__del__)
