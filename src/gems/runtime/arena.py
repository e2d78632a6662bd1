"""Memory for large blocks that keeps its pages for the next block. All but `reserve` is native code.

malloc gives a large block's pages back to the system when it is freed. The next block then faults each page
in again, which can take longer than the op that fills it. An arena is one long range of addresses, handed out
by first fit. Free pages stay resident, within two limits:

- No more is kept than has proved useful: `allowance` grows whenever pages that were given back are needed
  again. So a loop keeps its working set, and the memory of a one-off tensor goes back at once.
- Holes between blocks may raise the process's peak by a sixteenth at most.
"""

import mmap
import resource

from . import libc, native
from .native import Pointer, Struct, address_of, at, on_stack, sizeof, u8

SMALLEST_BLOCK = 128 << 10  # glibc reuses smaller ones well.
_PAGE = 4096
_CHUNK = 2 << 20  # A huge page: the unit in which memory is kept or given back.
_HEADER = 64  # Before a block's data, with its size. It keeps the alignment that torch promises.
# The free memory that is kept before any has proved useful: enough for a small model's activations.
_FIRST_ALLOWANCE = 16 << 20
_SHARE_OF_PEAK = 16
_UNTOUCHED, _RESIDENT, _GIVEN_BACK = range(3)
_MAP_NORESERVE = 0x4000


class Hole(Struct):
    """Free addresses, as offsets."""

    start: int
    end: int


class Arena(Struct):
    base: int
    size: int
    holes: Pointer[Hole]  # In order, and never adjacent.
    hole_count: int
    chunks: Pointer[u8]  # The state of each.
    chunk_count: int  # Those beyond are untouched.
    is_open: int  # A closed arena takes its blocks back, and keeps no page.
    # In bytes:
    in_use: int
    most_in_use: int
    resident: int
    allowance: int
    slack: int  # How far `resident` may pass `most_in_use`.
    mutex: int = at(128)  # The first word of a `pthread_mutex_t`, of which zeros are a valid start.
    end_of_mutex: int = at(184)


def reserve(arena: Arena, size: int) -> bool:
    """Takes addresses and no memory. False if the system refuses, or counts addresses against a limit.

    The table of holes and the chunks' states lie in the same mapping, before the blocks.
    """
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return False
    size -= size % _CHUNK
    hole_bytes, chunk_bytes = (size // SMALLEST_BLOCK + 2) * sizeof(Hole), size // _CHUNK
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    total = hole_bytes + chunk_bytes + _CHUNK + size
    start = native.from_python(libc.mmap)(0, total, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
    if start == -1:
        return False
    arena.holes, arena.chunks = start, start + hole_bytes
    arena.base = -(-(start + hole_bytes + chunk_bytes) // _CHUNK) * _CHUNK
    arena.size, arena.hole_count, arena.allowance = size, 1, _FIRST_ALLOWANCE
    Hole(start).end = size
    return True


def lock(arena: Arena) -> None:
    libc.pthread_mutex_lock(address_of(arena.mutex))


def unlock(arena: Arena) -> None:
    libc.pthread_mutex_unlock(address_of(arena.mutex))


def set_open(arena: Arena, is_open: int) -> None:
    lock(arena)
    arena.is_open = is_open
    _trim(arena)
    unlock(arena)


def owns(arena: Arena, address: int) -> bool:
    return address >= arena.base and address < arena.base + arena.size


def allocate(arena: Arena, requested: int) -> int:
    """0 if the block is not for the arena, or does not fit."""
    if not arena.is_open or requested < SMALLEST_BLOCK or requested > arena.size:
        return 0
    size = (requested + _HEADER + _PAGE - 1) // _PAGE * _PAGE
    lock(arena)
    start = _take_first_fit(arena, size)
    if start >= 0:
        arena.in_use += size
        arena.most_in_use = max(arena.most_in_use, arena.in_use)
        _mark_resident(arena, start // _CHUNK, (start + size - 1) // _CHUNK + 1)
        _trim(arena)
    unlock(arena)
    if start < 0:
        return 0
    Pointer[int](arena.base + start)[0] = size
    return arena.base + start + _HEADER


def free(arena: Arena, address: int) -> None:
    size = Pointer[int](address - _HEADER)[0]
    start = address - _HEADER - arena.base
    lock(arena)
    _add_hole(arena, start, start + size)
    arena.in_use -= size
    _trim(arena)
    unlock(arena)


def _take_first_fit(arena: Arena, size: int) -> int:
    """The block's offset, or -1."""
    for k in range(arena.hole_count):
        hole = arena.holes[k]
        start = hole.start
        if hole.end - start >= size:
            hole.start += size
            if hole.start == hole.end:
                _shift_holes(arena, k + 1, -1)
            return start
    return -1


def _add_hole(arena: Arena, start: int, end: int) -> None:
    k = 0
    while k < arena.hole_count and arena.holes[k].end < start:
        k += 1
    if k == arena.hole_count or arena.holes[k].start > end:
        _shift_holes(arena, k, 1)
        arena.holes[k].start, arena.holes[k].end = start, end
    elif arena.holes[k].start == end:
        arena.holes[k].start = start
    elif k + 1 < arena.hole_count and arena.holes[k + 1].start == end:
        arena.holes[k].end = arena.holes[k + 1].end
        _shift_holes(arena, k + 2, -1)
    else:
        arena.holes[k].end = end


def _shift_holes(arena: Arena, first: int, places: int) -> None:
    count = arena.hole_count - first
    libc.memmove(arena.holes[first + places].address, arena.holes[first].address, count * sizeof(Hole))
    arena.hole_count += places


def _mark_resident(arena: Arena, first: int, end: int) -> None:
    resident_before, allowance_before = arena.resident, arena.allowance
    for chunk in range(first, end):
        if arena.chunks[chunk] == _GIVEN_BACK:
            arena.allowance = min(arena.allowance + _CHUNK, arena.size)
        if arena.chunks[chunk] != _RESIDENT:
            arena.chunks[chunk] = _RESIDENT
            arena.resident += _CHUNK
    arena.chunk_count = max(arena.chunk_count, end)
    # Only for memory that is in repeated use: a tensor that is touched here and there would swell.
    if arena.allowance > allowance_before:
        libc.madvise(arena.base + first * _CHUNK, (end - first) * _CHUNK, mmap.MADV_HUGEPAGE)
    if arena.resident > resident_before:
        usage = on_stack(libc.ResourceUsage, 1)[0]
        libc.getrusage(resource.RUSAGE_SELF, usage)
        arena.slack = usage.most_resident_kib * 1024 // _SHARE_OF_PEAK


def _trim(arena: Arena) -> None:
    """Gives free chunks back until the limits hold. First fit needs the highest ones last."""
    most = min(arena.in_use + arena.allowance, arena.most_in_use + arena.slack) if arena.is_open else 0
    k = arena.hole_count
    while arena.resident > most and k > 0:
        k -= 1
        first = (arena.holes[k].start + _CHUNK - 1) // _CHUNK
        end = min(arena.holes[k].end // _CHUNK, arena.chunk_count)
        chunk, resident_before = end, arena.resident
        while arena.resident > most and chunk > first:
            chunk -= 1
            if arena.chunks[chunk] == _RESIDENT:
                arena.chunks[chunk] = _GIVEN_BACK
                arena.resident -= _CHUNK
        if arena.resident < resident_before:
            libc.madvise(arena.base + chunk * _CHUNK, (end - chunk) * _CHUNK, mmap.MADV_DONTNEED)
