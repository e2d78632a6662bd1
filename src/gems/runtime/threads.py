"""Runs the programs of a CPU kernel's grid on torch's OpenMP threads. Most of this is native code.

Each thread owns a contiguous share of the programs, so that one kernel after another finds its data in
the same core's cache. It helps with the others' shares once its own is done.
"""

import mmap
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from . import libc, libraries, native
from .native import (
    Pointer,
    Struct,
    Trailing,
    address_of,
    at,
    atomic_add,
    compare_and_swap,
    extern,
    function_at,
    i32,
    on_stack,
    static,
    u8,
)

NO_MEMORY = -1  # A launch's status. Zero is success, and any other is `program << FAULT_BITS | fault`.
FAULT_BITS = 16

_CACHE_LINE = 64
# Small pages fall on a cache's sets unevenly, so a product's blocks would fill only part of L2.
_HUGE_PAGE, _WORTH_A_HUGE_PAGE = 2 << 20, 256 << 10
# A thread takes its share in this many pieces: few enough that the atomic counter costs little, and enough
# that others can take over the rest of a slow thread's.
_BATCHES_IN_A_SHARE = 16
_SOFT_PAUSE = 1  # omp_pause_soft


class Launch(Struct):
    program: int  # The address of the compiled kernel.
    name: int  # Of its name, for the profiler.
    scratch_bytes: int
    is_threaded: int
    x: int  # The grid, which must not be empty.
    y: int
    z: int
    arguments: Trailing[int]


class Cursor(Struct):
    """How many programs of one thread's share are taken. It has a cache line to itself."""

    taken: int
    padding: int = at(_CACHE_LINE - 8)


class Team(Struct):
    launch: Launch
    programs: int
    threads: int
    status: int  # Of the first program that failed.
    cursors: Pointer[Cursor]


class _State(Struct):
    scratch_key: i32  # For each thread, its arena.
    is_timing: int
    nanoseconds: int


@extern()
def _program(arguments: int, scratch: int, grid: int, x: int, y: int, z: int) -> i32: ...


@extern("_ZN2at15get_num_threadsEv")
def get_num_threads() -> i32: ...


@extern("omp_get_thread_num")
def thread_number() -> i32: ...


@extern("GOMP_parallel")
def gomp_parallel(function: int, data: int, threads: int, flags: int) -> None: ...


@extern("_ZN5torch8profiler4impl15profilerEnabledEv")
def is_profiling() -> u8: ...


@extern("aoti_record_function_start")
def _start_event(name: int, keywords: int, inputs: int, input_count: int, event: int) -> i32: ...


@extern("aoti_record_function_end")
def _end_event(event: int) -> i32: ...


def _no_profiler() -> u8:
    return False


def _initialise() -> int:
    return libc.pthread_key_create(address_of(static(_State).scratch_key), address_of(libc.free))


def _scratch(needed: int) -> int:
    """This thread's arena, grown if need be; null without memory. A cache line before it holds its size."""
    key = static(_State).scratch_key
    arena = Pointer[int](libc.pthread_getspecific(key))
    if not arena or arena[0] < needed:
        libc.free(arena.address)
        size = needed + _CACHE_LINE
        if needed < _WORTH_A_HUGE_PAGE:
            arena = Pointer[int](libc.aligned_alloc(_CACHE_LINE, size))
        else:
            size = (size + _HUGE_PAGE - 1) // _HUGE_PAGE * _HUGE_PAGE
            arena = Pointer[int](libc.aligned_alloc(_HUGE_PAGE, size))
            libc.madvise(arena.address, size, mmap.MADV_HUGEPAGE)
        libc.pthread_setspecific(key, arena.address)
        if not arena:
            return 0
        arena[0] = size - _CACHE_LINE
    return arena.address + _CACHE_LINE


def run_programs(launch: Launch, first: int, end: int) -> int:
    scratch, grid = _scratch(launch.scratch_bytes), on_stack(i32, 3)
    if not scratch:
        return NO_MEMORY
    grid[0], grid[1], grid[2] = launch.x, launch.y, launch.z
    x, y, z = 0, 0, 0
    if first:
        row = first // launch.x
        x, y, z = first % launch.x, row % launch.y, row // launch.y
    for number in range(first, end):
        fault = function_at(_program, launch.program)(
            launch.arguments.address, scratch, grid.address, x, y, z
        )
        if fault:
            return number << FAULT_BITS | fault
        x += 1
        if x == launch.x:
            x, y = 0, y + 1
            if y == launch.y:
                y, z = 0, z + 1
    return 0


def work(team: Team) -> None:
    """What each thread of the team runs: its own share of the programs, then what is left of the others'."""
    me, batch = thread_number(), team.programs // team.threads // _BATCHES_IN_A_SHARE + 1
    for turn in range(team.threads):
        owner = (me + turn) % team.threads
        start, end = team.programs * owner // team.threads, team.programs * (owner + 1) // team.threads
        first = start + atomic_add(team.cursors[owner].taken, batch)
        while first < end:
            status = run_programs(team.launch, first, min(first + batch, end))
            if status:
                compare_and_swap(team.status, 0, status)
                return
            first = start + atomic_add(team.cursors[owner].taken, batch)


def _run_grid(launch: Launch) -> int:
    programs = launch.x * launch.y * launch.z
    threads = get_num_threads() if launch.is_threaded else 1
    if threads <= 1:
        return run_programs(launch, 0, programs)
    team = on_stack(Team, 1)[0]
    team.launch, team.programs, team.threads, team.status = launch, programs, threads, 0
    team.cursors = on_stack(Cursor, threads)
    for thread in range(threads):
        team.cursors[thread].taken = 0
    # The team always has torch's size: libgomp ends and restarts threads whenever that changes.
    gomp_parallel(address_of(work), team.address, threads, 0)
    return team.status


def _nanoseconds() -> int:
    now = on_stack(int, 2)
    libc.clock_gettime(time.CLOCK_MONOTONIC, now.address)
    return now[0] * 1_000_000_000 + now[1]


def _launch(launch: Launch) -> int:
    state, event = static(_State), on_stack(int, 1)
    is_shown = is_profiling() and not _start_event(launch.name, 0, 0, 0, event.address)
    start = _nanoseconds() if state.is_timing else 0
    status = _run_grid(launch)
    if start:
        atomic_add(state.nanoseconds, _nanoseconds() - start)
    if is_shown:
        _end_event(event[0])
    return status


@cache
def _loaded() -> native.Program:
    return load_with_threads(_launch, _State)


def load_with_threads(*roots: Any) -> native.Program:
    """Native code that calls the functions here. Each such program has arenas of its own."""
    if not libraries.bound_by_torch("GOMP_parallel"):
        raise RuntimeError("gems runs CPU kernels on torch's OpenMP threads, which this build of torch lacks")
    program = native.load(_initialise, *roots, find=_find)
    if program.function(_initialise)():
        raise OSError("gems could not create a thread-local key")
    return program


def _find(symbol: str) -> int:
    """Kernels still run on a torch that has changed its profiler's functions. They are then not shown."""
    profilers = [native.symbol_of(each) for each in (is_profiling, _start_event, _end_event)]
    if symbol in profilers and not all(map(libraries.bound_by_torch, profilers)):
        return native.load(_no_profiler).address(_no_profiler)
    return native.resolve(symbol)


def launch_address() -> int:
    """Of the native function that takes a `Launch` and returns its status."""
    return _loaded().address(_launch)


@cache
def entry_point() -> Callable[[bytes], int]:
    """That function, for Python. It releases the GIL."""
    return libraries.packed_function(launch_address())


@contextmanager
def timing_kernels() -> Iterator[Callable[[], float]]:
    """Yields a clock, in seconds, that runs only while a kernel does."""
    state = _loaded().static(_State)
    state.is_timing += 1
    try:
        yield lambda: state.nanoseconds / 1e9
    finally:
        state.is_timing -= 1


@cache
def stop_threads_before_forks() -> None:
    """A child would wait for ever for its parent's threads. The next parallel launch starts them again.

    torch hangs in that way too, but only on tensors several times as large as those that gems threads.
    """
    if address := libraries.bound_by_torch("omp_pause_resource_all"):
        os.register_at_fork(before=partial(libraries.ffi.cast("int (*)(int)", address), _SOFT_PAUSE))
