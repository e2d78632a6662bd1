"""The arena behind large CPU tensors, by itself and as torch's allocator."""

import ctypes
import os
import random
import resource
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import gems
from gems.dispatch.native.allocator import current_arena
from gems.runtime import arena, native
from gems.runtime.arena import Arena

from ..memory import peak_bytes
from ..support import DEVICE

MIB = 1 << 20

pytestmark = [pytest.mark.quick, pytest.mark.skipif(DEVICE.type != "cpu", reason="only a CPU has the arena")]


class Heap:
    """An arena of its own, which torch does not use."""

    def __init__(self, size):
        self.program = native.load(arena.allocate, arena.free, arena.set_open)
        self.memory = ctypes.create_string_buffer(native.sizeof(Arena))
        self.state = Arena(ctypes.addressof(self.memory))
        assert arena.reserve(self.state, size)
        self.call(arena.set_open, True)

    def call(self, function, argument):
        return self.program.function(function)(self.state.address, argument)

    def resident(self):
        """By the system's own account."""
        pages = (ctypes.c_uint8 * (self.state.size // resource.getpagesize()))()
        assert not ctypes.CDLL(None).mincore(*map(ctypes.c_size_t, (self.state.base, self.state.size)), pages)
        return bytes(pages).count(1) * resource.getpagesize()

    def filled(self, size, byte=1):
        address = self.call(arena.allocate, size)
        return address and ctypes.memset(address, byte, size)


def test_blocks_never_overlap_and_all_addresses_come_back():
    heap, chooser, blocks, refused = Heap(64 * MIB), random.Random(0), [], 0
    for step in range(1500):
        if blocks and chooser.random() < 0.45:
            address, size, byte = blocks.pop(chooser.randrange(len(blocks)))
            assert ctypes.string_at(address, size) == bytes([byte]) * size
            heap.call(arena.free, address)
        elif address := heap.filled(size := chooser.randrange(arena.SMALLEST_BLOCK, 3 * MIB), step % 256):
            assert address % 64 == 0
            blocks.append((address, size, step % 256))
        else:
            refused += 1
    for address, _, _ in blocks:
        heap.call(arena.free, address)
    assert refused and (heap.state.in_use, heap.state.hole_count) == (0, 1)
    assert heap.filled(63 * MIB)


def test_a_block_that_is_used_once_goes_back_and_one_in_a_loop_stays_until_closing():
    heap, kept = Heap(256 * MIB), []
    for _ in range(3):
        heap.call(arena.free, heap.filled(100 * MIB))
        kept.append(heap.resident() // MIB)
    heap.call(arena.set_open, False)
    assert kept[0] <= 16 and kept[1:] >= [100, 100] and heap.resident() == 0
    assert not heap.call(arena.allocate, MIB)


def test_holes_do_not_raise_the_peak():
    """Small blocks pin the holes, which are then too small for the large block that follows."""
    heap = Heap(2048 * MIB)
    heap.state.allowance = heap.state.size
    process_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    size = max(process_peak // 64, 8 * MIB)
    blocks = [(heap.filled(size), heap.filled(arena.SMALLEST_BLOCK)) for _ in range(8)]
    for address, _ in blocks:
        heap.call(arena.free, address)
    assert heap.resident() >= 8 * size
    heap.filled(8 * size)
    assert heap.resident() <= 8 * size + heap.state.slack + 4 * MIB < 14 * size


def is_reused(tensor):
    return 0 <= tensor.data_ptr() - current_arena().base < current_arena().size


def test_a_loop_stops_faulting_pages_in():
    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        assert torch.ones(12 * MIB).add(1)[-1] == 2
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    with gems.use_gems():
        counts = [faults() for _ in range(6)]
    assert min(counts[3:]) < 10 < faults()


def test_tensors_outlive_the_switch_either_way():
    before = torch.arange(MIB)
    with gems.use_gems():
        inside, small, grown = before.clone(), before[:9].clone(), before[:9].clone().resize_(MIB)
        assert [is_reused(each) for each in (before, inside, small, grown)] == [False, True, False, True]
        del before
    assert inside.sum() == MIB * (MIB - 1) // 2 and grown[:9].equal(small)
    assert not is_reused(inside.resize_(2 * MIB)) and inside[MIB - 1] == MIB - 1


def test_what_else_torch_does_with_a_storage():
    images, filters = torch.randn(4, 32, 64, 64), torch.randn(32, 32, 3, 3)
    expected = torch.conv2d(images, filters)
    with gems.use_gems("erfinv", force=True):
        actual = torch.conv2d(images, filters)  # oneDNN takes its scratch memory as raw pointers.
        assert is_reused(actual) and actual.numpy().tobytes() == expected.numpy().tobytes()
        assert actual.share_memory_().equal(expected) and not is_reused(actual)
        assert peak_bytes(torch.ones, MIB) == 4 * MIB
        with pytest.raises(RuntimeError, match="can't allocate memory"):
            torch.empty(1 << 50)


def test_threads_share_it():
    def work(value):
        tensors = [torch.full((40_000 + 9_000 * (k % 7),), value) for k in range(300)]
        return all(each.eq(value).all() for each in tensors)

    with gems.use_gems(), ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [1.0, 2.0, 3.0, 4.0]))


def test_the_switch(monkeypatch):
    monkeypatch.setenv("GEMS_REUSE_MEMORY", "0")
    with gems.use_gems():
        assert not is_reused(torch.ones(MIB))


@pytest.mark.parametrize(
    "script",
    [
        """
        gems.enable()
        kept = torch.ones(1 << 20)  # Until the interpreter ends.
        if not (child := os.fork()):
            torch.set_num_threads(1)
            os._exit(int((kept.zero_() + 2).mean()))
        assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), kept.mean()) == (2, 1)
        """,
        """
        resource.setrlimit(resource.RLIMIT_AS, (1 << 42, 1 << 42))
        gems.enable()
        from gems.dispatch.native.allocator import current_arena
        assert current_arena() is None and torch.ones(1 << 20).mean() == 1
        """,
    ],
    ids=["a fork and an exit", "a limit on addresses"],
)
def test_in_a_process_of_its_own(script):
    source = "import os, resource, torch, gems\n" + textwrap.dedent(script)
    child = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, env=os.environ)
    assert child.returncode == 0, child.stderr
