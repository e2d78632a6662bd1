"""Runs a batch of launches in one native call. On a CPU, one team of threads takes them all.

A batch is one block of words, which each call has a copy of: a `Batch`, its patches, its entries, and then
the values that differ from call to call.
"""

from collections.abc import Sequence
from functools import cache

from . import threads
from .native import (
    WORD,
    Pointer,
    Struct,
    Trailing,
    address_of,
    compare_and_swap,
    extern,
    function_at,
    on_stack,
    sizeof,
)
from .threads import Cursor, Launch, Team

# The most threaded launches that run without a barrier between them. Each needs cursors of its own.
_MOST_BETWEEN_BARRIERS = 4


class Patch(Struct):
    """Adds one of the call's values to a word of the batch, such as an address to an offset."""

    word: int
    value: int


class Batch(Struct):
    entry_count: int
    patch_count: int
    first_value: int  # In words.
    is_on_cpu: int  # Each block is then a `threads.Launch`.
    patches: Trailing[Patch]


class Entry(Struct):
    size: int  # In bytes, up to the next entry.
    waits: int  # Whether it starts a phase. The launches of a phase do not depend on each other.
    function: int
    block: Trailing[int]


class _Run(Struct):
    batch: Batch
    threads: int
    status: int
    cursors: Pointer[Cursor]  # Two halves, which take turns from one barrier to the next.


@extern()
def _launch_block(block: int) -> int: ...


@extern("GOMP_barrier")
def _barrier() -> None: ...


def _first_entry(batch: Batch) -> Entry:
    return Entry(batch.patches.address + batch.patch_count * sizeof(Patch))


def _run_in_turn(batch: Batch) -> int:
    entry = _first_entry(batch)
    for k in range(batch.entry_count):
        status = function_at(_launch_block, entry.function)(entry.block.address)
        if status:
            return status * batch.entry_count + k
        entry = Entry(entry.address + entry.size)
    return 0


def _has_threaded_launch(batch: Batch) -> bool:
    entry = _first_entry(batch)
    for _ in range(batch.entry_count):
        if Launch(entry.block.address).is_threaded:
            return True
        entry = Entry(entry.address + entry.size)
    return False


def _run_as_member(run: _Run) -> None:
    """Small launches all go to thread 0, so there is no barrier between one of them and the next.

    After a failure the threads skip the work but still meet at each barrier, since they see it at different
    times.
    """
    me, entry, team = threads.thread_number(), _first_entry(run.batch), on_stack(Team, 1)[0]
    half, used, owes_barrier = 0, 0, False
    for k in range(run.batch.entry_count):
        launch = Launch(entry.block.address)
        owes_barrier = owes_barrier or entry.waits != 0 or used == _MOST_BETWEEN_BARRIERS
        if owes_barrier and (used != 0 or launch.is_threaded != 0):
            _barrier()
            if me == 0:
                for cursor in range(used * run.threads):
                    run.cursors[half * run.threads + cursor].taken = 0
            half, used, owes_barrier = _MOST_BETWEEN_BARRIERS - half, 0, False
        team.launch, team.threads, team.status = launch, run.threads, 0
        team.programs = launch.x * launch.y * launch.z
        if launch.is_threaded:
            team.cursors = Pointer[Cursor](run.cursors[(half + used) * run.threads].address)
            used += 1
            if not run.status:
                threads.work(team)
        elif me == 0 and not run.status:
            team.status = threads.run_programs(launch, 0, team.programs)
        if team.status:
            compare_and_swap(run.status, 0, team.status * run.batch.entry_count + k)
        entry = Entry(entry.address + entry.size)


def _run_as_team(batch: Batch) -> int:
    run = on_stack(_Run, 1)[0]
    run.batch, run.threads, run.status = batch, threads.get_num_threads(), 0
    count = 2 * _MOST_BETWEEN_BARRIERS * run.threads
    run.cursors = on_stack(Cursor, count)
    for cursor in range(count):
        run.cursors[cursor].taken = 0
    threads.gomp_parallel(address_of(_run_as_member), run.address, run.threads, 0)
    return run.status


def _run(batch: Batch) -> int:
    """Zero, or the failed launch's status times the number of launches, plus its place among them."""
    words = Pointer[int](batch.address)
    values = Pointer[int](batch.address + batch.first_value * WORD)
    for k in range(batch.patch_count):
        words[batch.patches[k].word] += values[batch.patches[k].value]
    # The profiler shows only launches that run by themselves.
    if batch.is_on_cpu and threads.get_num_threads() > 1 and not threads.is_profiling():
        return _run_as_team(batch) if _has_threaded_launch(batch) else _run_in_turn(batch)
    return _run_in_turn(batch)


def entry_count(words: Sequence[int]) -> int:
    """Of a packed `Batch`."""
    return words[0]


@cache
def address() -> int:
    """Of the native function that takes a `Batch`."""
    return threads.load_with_threads(_run).address(_run)
