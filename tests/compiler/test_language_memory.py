"""Masks, overlapping pointers, block pointers, descriptors and atomics."""

import ctypes
import mmap
import threading
import time

import pytest
import torch
import triton
import triton.language as tl
from triton._C.libtriton import passes

from . import targets
from .sources import assert_equal, check, jit, normal, small_integers


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def fenced_page(dtype):
    """A page between two that cannot be touched."""
    memory = torch.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), dtype=dtype).view(3, -1)
    for fence in (memory[0], memory[2]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.data_ptr()), mmap.PAGESIZE, 0) == 0
    return memory[1]


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.float64])
def test_masked_lanes_touch_no_memory(dtype):
    @triton.jit(do_not_specialize=["first", "n"])
    def kernel(x, out, first, n):
        lanes = tl.arange(0, 128)
        inside = (first + lanes >= 0) & (first + lanes < n)
        block = tl.load(x + first + lanes, inside, other=7)
        tl.store(out + lanes, block)
        tl.store(x + first + lanes, block + 1, inside)

    x, out = fenced_page(dtype), torch.zeros(128, dtype=dtype)
    for first in (-200, -127, -33, -1, *range(len(x) - 129, len(x) + 2, 5)):
        x.copy_(before := small_integers(len(x), dtype=dtype))
        kernel[(1,)](x, out, first, len(x))
        positions = first + torch.arange(128)
        inside = (positions >= 0) & (positions < len(x))
        assert_equal(out, torch.where(inside, before[positions % len(x)], 7))
        before[positions[inside]] += 1
        assert_equal(x, before)


@pytest.mark.quick
def test_block_is_loaded_whole_before_a_store():
    @triton.jit
    def kernel(source, destination):
        lanes = tl.arange(0, 256)
        tl.store(destination + lanes + 1, tl.load(source + lanes))
        tl.store(destination + lanes, tl.load(destination + 255 - lanes))

    x = normal(257)
    expected = torch.cat([x[:1], x[:256]])
    expected[:256] = expected[:256].flip(0)
    kernel[(1,)](x, x)
    assert_equal(x, expected)


def test_load_before_a_loop_that_overwrites_it():
    @triton.jit
    def kernel(x, n):
        pointers = x + tl.arange(0, 32)
        first = tl.load(pointers)
        for _ in range(n):
            tl.store(pointers, tl.load(pointers) + first)

    x = small_integers(32)
    expected = x * 4
    kernel[(1,)](x, 3)
    assert_equal(x, expected)


def test_pointers_loaded_from_memory():
    @triton.jit
    def kernel(table, out):
        rows = tl.load(table + tl.arange(0, 2)).to(tl.pointer_type(tl.float32))
        columns = tl.arange(0, 16)[None, :]
        tl.store(out + tl.arange(0, 2)[:, None] * 16 + columns, tl.load(rows[:, None] + columns))

    a, b, out = normal(16), normal(16, seed=1), torch.zeros(2, 16)
    kernel[(1,)](torch.tensor([b.data_ptr(), a.data_ptr()]), out)
    assert_equal(out, torch.stack([b, a]))


def test_offsets_beyond_32_bits():
    @triton.jit
    def kernel(x, far):
        offsets = far + tl.arange(0, 64)
        tl.store(x + offsets, (offsets >> 31).to(tl.int8), offsets < far + 50)

    x = torch.frombuffer(mmap.mmap(-1, (1 << 31) + 4096), dtype=torch.int8)
    kernel[(1,)](x, (1 << 31) + 1)
    assert x[1 << 31 :][:53].tolist() == [0] + [1] * 50 + [0, 0]


@pytest.mark.skipif(not hasattr(passes.ttir, "add_rewrite_tensor_pointer"), reason="Triton has removed them")
def test_block_pointers():
    @triton.jit
    def kernel(x, out, rows, columns):
        source = tl.make_block_ptr(x, (rows, columns), (1, rows), (0, 0), (16, 8), (0, 1))
        target = tl.make_block_ptr(out, (rows, columns), (columns, 1), (0, 0), (16, 8), (1, 0))
        for _ in range(0, columns, 8):
            block = tl.load(source, boundary_check=(0, 1), padding_option="zero")
            tl.store(target, block + tl.sum(block, 0)[None, :], boundary_check=(0, 1))
            source, target = tl.advance(source, (0, 8)), tl.advance(target, (0, 8))

    x, out = small_integers(21, 13).T, torch.zeros(13, 21)
    kernel[(1,)](x, out, 13, 21)
    assert_equal(out, x + x.sum(0))


def test_tensor_descriptors():
    @triton.jit
    def kernel(x, out, rows, columns):
        source = tl.make_tensor_descriptor(x, (rows, columns), (columns, 1), (8, 16))
        target = tl.make_tensor_descriptor(out, (rows, columns), (columns, 1), (8, 16))
        corner = [tl.program_id(0) * 8, tl.program_id(1) * 16]
        target.store(corner, source.load(corner) * 2)
        target.atomic_add(corner, source.load(corner))

    x, out = small_integers(13, 20), torch.zeros(13, 20)
    kernel[(2, 2)](x, out, 13, 20)
    assert_equal(out, x * 3)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32, torch.float64])
def test_atomics_across_threads(dtype, two_threads):
    @triton.jit
    def kernel(x, totals, n):
        offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
        block = tl.load(x + offsets, offsets < n)
        tl.atomic_add(totals + offsets % 4, block, offsets < n)
        tl.atomic_max(totals + 4, tl.sum(block))
        tl.atomic_min(totals + 5 + offsets * 0, block, offsets < n, sem="relaxed")

    x, totals = small_integers(512, 256, dtype=dtype), torch.zeros(6, dtype=dtype)
    x[-1, -4:] = 0
    expected = torch.cat([x.view(-1, 4).sum(0), x.sum(1).max()[None], x.min()[None]]).to(dtype)
    x[-1, -4:] = -99
    kernel[(512,)](x, totals, x.numel() - 4)
    assert_equal(totals, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_atomic_add_of_narrow_floats(dtype):
    @triton.jit
    def kernel(totals):
        lanes = tl.arange(0, 16)
        tl.atomic_add(totals + lanes % 2, 0.5, lanes < 13)

    totals = torch.zeros(3, dtype=dtype)
    kernel[(8,)](totals)
    assert totals.tolist() == [28, 24, 0]


def test_atomics_return_the_old_value():
    @triton.jit
    def kernel(x, old):
        lanes = tl.arange(0, 4)
        tl.store(old + lanes, tl.atomic_or(x + lanes, 8))
        tl.store(old + 4 + lanes, tl.atomic_and(x + lanes, 9))
        tl.store(old + 8 + lanes, tl.atomic_xor(x + lanes, lanes))
        tl.store(old + 12 + lanes, tl.atomic_cas(x + lanes, tl.full((4,), 8, tl.int32), lanes))
        tl.store(old + 16 + lanes, tl.atomic_xchg(x + lanes, -1))

    x, old = torch.arange(4, dtype=torch.int32), torch.zeros(5, 4, dtype=torch.int32)
    kernel[(1,)](x, old)
    assert old.tolist() == [[0, 1, 2, 3], [8, 9, 10, 11], [8, 9, 8, 9], [8, 8, 10, 10], [0, 1, 10, 10]]
    assert x.tolist() == [-1] * 4


def test_spin_lock_guards_plain_accesses(two_threads):
    @triton.jit
    def kernel(lock, totals):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        pointers = totals + tl.arange(0, 1024)
        tl.store(pointers, tl.load(pointers) + 1)
        tl.atomic_xchg(lock, 0)

    totals = torch.zeros(1024)
    kernel[(2000,)](torch.zeros(1, dtype=torch.int32), totals)
    assert_equal(totals, torch.full((1024,), 2000.0))


def test_pointers_to_constant_memory():
    @triton.jit
    def kernel(first: tl.const, second: tl.const, out, n):
        source = (first if n > 2 else second) + tl.arange(0, 16)
        total = tl.zeros([16], tl.float32)
        for _ in range(n):
            total += tl.load(source)
            source += 16
        tl.store(out + tl.arange(0, 16), total + tl.load(second))

    first, second, out = small_integers(3, 16), small_integers(1), torch.zeros(16)
    kernel[(1,)](first, second, out, 3)
    assert_equal(out, first.sum(0) + second)


needs_poll = pytest.mark.skipif(not hasattr(tl, "atomic_poll"), reason="this Triton has no atomic_poll")


@needs_poll
def test_poll_waits_though_its_result_is_unused():
    @triton.jit
    def kernel(flag, data, out):
        lanes = tl.arange(0, 16)
        before = tl.load(data + lanes)
        tl.atomic_xchg(flag, 1)
        tl.atomic_poll(flag, 2)
        tl.store(out + lanes, tl.load(data + lanes) - before)

    def answer():
        while flag.item() != 1:
            time.sleep(0.01)
        data.fill_(7), flag.fill_(2)

    flag, data, out = torch.zeros(1, dtype=torch.int32), torch.ones(16), torch.zeros(16)
    threading.Thread(target=answer, daemon=True).start()
    kernel[(1,)](flag, data, out)
    assert out.tolist() == [6] * 16


@needs_poll
@pytest.mark.parametrize("timeout", [0, 100_000])
def test_poll_gives_up_after_its_timeout(timeout):
    flags = torch.tensor([5, 0, 5, 1], dtype=torch.int16)
    check({f"tl.atomic_poll(x_ptr + tl.arange(0, 4), 5, timeout_ns={timeout})": flags == 5}, x=flags)


def test_a_store_through_an_integer_counts_as_writing_the_argument():
    @triton.jit
    def kernel(x, out):
        tl.store((out.to(tl.int64) + 4).to(out.dtype), tl.load(x))

    lowering, _ = targets.lower(targets.HOST, kernel, (1,), torch.zeros(1), torch.zeros(2))
    assert lowering.binary().written == [1]


WRAPPING_MASKS = {
    "start + lanes < 5": lambda index: index < 5,
    "start + lanes >= 5": lambda index: index >= 5,
    "-start - lanes < 5": lambda index: -index < 5,
    "lanes * 2 < start + lanes": lambda index: index >= 0,
    "(start + lanes).to(tl.int64) > 0": lambda index: index > 0,
    "(start + lanes).to(tl.int64) + 2**33 < 2**33": lambda index: index < 0,
    "(start + lanes) % 1000 >= 0": lambda index: index.fmod(1000) >= 0,
}


@pytest.mark.parametrize("mask", WRAPPING_MASKS)
def test_a_mask_whose_operand_wraps_round(mask):
    body = f"lanes = tl.arange(0, 256); tl.store(out + lanes, 1, {mask})"
    out, start = torch.zeros(256, dtype=torch.int32), 2**31 - 100
    jit(f"@triton.jit\ndef kernel(out, start):\n    {body}\n")[(1,)](out, start)
    assert_equal(out, WRAPPING_MASKS[mask](start + torch.arange(256, dtype=torch.int32)).int())
