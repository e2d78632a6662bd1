"""torch's allocator of CPU tensors, with an arena in front of it for the large ones.

Once installed it stays, since tensors outlive `disable`, and since oneDNN frees its scratch memory through
whichever allocator is current then. With the arena closed, it passes every request on.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import Any

from ...interop import libtorch
from ...interop.libtorch import AllocatorTable, DataPtr
from ...runtime import arena, libc, native
from ...runtime.arena import Arena
from ...runtime.native import Struct, address_of, builds_object, function_at, static

_OBJECT_POINTS_AT = native.fields_of(AllocatorTable)["destructors"].offset


class Allocator(Struct):
    """To torch, a `c10::Allocator`."""

    table: int
    stock: int
    stock_allocate: int
    stock_deleter: int


@builds_object
def allocate(result: DataPtr, this: Allocator, size: int) -> None:
    # The profiler hears only of the blocks that torch's own allocator makes.
    is_wanted = size >= arena.SMALLEST_BLOCK and not libtorch.is_profiling_memory()
    data = arena.allocate(static(Arena), size) if is_wanted else 0
    if data:
        result.data, result.context, result.deleter = data, data, address_of(free)
        result.device = libtorch.CPU_DEVICE
    else:
        function_at(libtorch.allocate_method, this.stock_allocate)(result, this.stock, size)


def free(data: int) -> None:
    if arena.owns(static(Arena), data):
        arena.free(static(Arena), data)
    else:
        function_at(libtorch.deleter, static(Allocator).stock_deleter)(data)


def raw_deleter(this: Allocator) -> int:
    return address_of(free)


def lock() -> None:
    arena.lock(static(Arena))


def unlock() -> None:
    arena.unlock(static(Arena))


def open_arena() -> Callable[[], None]:
    """Returns what closes it. Neither does anything where the allocator cannot be installed."""
    program = _installed()

    def set_open(is_open: bool) -> None:
        if program:
            program.function(arena.set_open)(program.static(Arena).address, is_open)

    set_open(True)
    return lambda: set_open(False)


def current_arena() -> Arena | None:
    return program.static(Arena) if (program := _installed()) else None


@cache
def _installed() -> native.Program | None:
    stock = native.from_python(libtorch.cpu_allocator)()
    if stock != native.from_python(libtorch.default_cpu_allocator)():  # Another package has its own.
        return None
    program = native.load(
        allocate, free, raw_deleter, lock, unlock, arena.set_open, Arena, Allocator, AllocatorTable
    )
    if not arena.reserve(program.static(Arena), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        return None
    # Not Python's hooks: between those a collection may free a tensor, which needs the lock.
    native.from_python(libc.register_atfork)(*map(program.address, (lock, unlock, unlock)), 0)

    # The stock allocator has no state, so its other methods serve this one too.
    theirs, ours = AllocatorTable(Allocator(stock).table - _OBJECT_POINTS_AT), program.static(AllocatorTable)
    ctypes.memmove(ours.address, theirs.address, native.sizeof(AllocatorTable))
    ours.allocate, ours.raw_deleter = program.address(allocate), program.address(raw_deleter)
    this: Any = program.static(Allocator)
    this.table, this.stock, this.stock_allocate = ours.address + _OBJECT_POINTS_AT, stock, theirs.allocate
    this.stock_deleter = native.from_python(libtorch.raw_deleter_method, theirs.raw_deleter)(stock)
    native.from_python(libtorch.set_cpu_allocator)(this.address, 0)
    return program
