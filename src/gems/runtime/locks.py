"""Keeps threads, forks and signal handlers out of work that is half done."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from .float_environment import default_float_environment


def fork_safe_lock() -> AbstractContextManager[bool]:
    """A fork waits for it: the child would inherit it taken, and not the thread that is to release it."""
    lock = threading.RLock()
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


_compiler_lock = fork_safe_lock()
is_compiling: ContextVar[bool] = ContextVar("is_compiling", default=False)
_seconds_compiling = 0.0


@contextmanager
def compiling() -> Iterator[None]:
    """Held by every compile. Its lock covers those of Triton and llvmlite, which are not safe from forks.

    Python, Triton and LLVM all fold constants with the thread's own arithmetic. So a mode such as
    `torch.set_flush_denormal(True)` is suspended, or it would end up in code that other processes load.
    """
    global _seconds_compiling
    with _compiler_lock, default_float_environment():
        before, start = _seconds_compiling, time.perf_counter()
        token = is_compiling.set(True)
        try:
            yield
        finally:
            is_compiling.reset(token)
            _seconds_compiling = before + (time.perf_counter() - start)  # A nested compile counts once.


def seconds_compiling() -> float:
    """How long this process has spent so far on compiling kernels, and on loading them from a cache."""
    return _seconds_compiling
