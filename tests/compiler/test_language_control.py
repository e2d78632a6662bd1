"""Loops, branches, calls, printing, assertions and refusals."""

import inspect

import pytest
import torch
import triton
import triton.language as tl

from gems.runtime.errors import CompileError, KernelAssertionError

from .sources import assert_equal, small_integers


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return f"{__file__}:{first + next(k for k, line in enumerate(lines) if text in line)}"


def test_grid_of_three_axes():
    @triton.jit
    def kernel(out):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        tl.store(out + (z * tl.num_programs(1) + y) * tl.num_programs(0) + x, x + 10 * y + 100 * z)

    out = torch.zeros(4, 3, 5, dtype=torch.int64)
    kernel[(0, 3, 4)](out)
    assert not out.any()
    kernel[(5, 3, 4)](out)
    assert_equal(out, torch.arange(5) + 10 * torch.arange(3)[:, None] + 100 * torch.arange(4)[:, None, None])


@pytest.mark.quick
def test_loop_carries_blocks_that_swap():
    @triton.jit(do_not_specialize=["count"])
    def kernel(x, count):
        lanes = tl.arange(0, 64)
        a, b, c = tl.load(x + lanes), tl.load(x + 64 + lanes), tl.load(x + 128 + lanes)
        for k in range(count, 0, -1):
            a, b, c = c, a + b * k, b
        tl.store(x + lanes, a)
        tl.store(x + 64 + lanes, b)
        tl.store(x + 128 + lanes, c)

    for count in (0, 1, 5):
        x = small_integers(3, 64)
        a, b, c = x.clone()
        for k in range(count, 0, -1):
            a, b, c = c, a + b * k, b
        kernel[(1,)](x, count)
        assert_equal(x, torch.stack([a, b, c]))


def test_loop_counter_does_not_wrap():
    @triton.jit
    def kernel(out, start, stop, step):
        trips = 0
        for _ in range(start, stop, step):
            trips += 1
        tl.store(out, trips)

    out = torch.zeros(1, dtype=torch.int32)
    for bounds in ((2**31 - 10, 2**31 - 1, 7), (-9, 9, 4), (5, 3, 2), (2**40, 2**40 + 9, 2)):
        kernel[(1,)](out, *bounds)
        assert out.item() == len(range(*bounds))


def test_while_until_every_lane_is_done():
    @triton.jit
    def kernel(x, out):
        lanes = tl.arange(0, 32)
        n, steps = tl.load(x + lanes), tl.zeros((32,), tl.int32)
        while tl.max(n) > 1:
            steps += n > 1
            n = tl.where(n == 1, 1, tl.where(n % 2 == 0, n // 2, 3 * n + 1))
        tl.store(out + lanes, steps)

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    out = torch.zeros(32, dtype=torch.int32)
    kernel[(1,)](torch.arange(1, 33), out)
    assert out.tolist() == [collatz(n) for n in range(1, 33)]


@triton.jit
def scaled_by_case(block, case):
    if case == 0:
        return block
    if case == 1:
        return block * 10
    return -block


@triton.jit(noinline=True)
def doubled(value):
    return value * 2


def test_branches_early_returns_and_calls():
    @triton.jit
    def kernel(x, out, other):
        program, lanes = tl.program_id(0), tl.arange(0, 16)
        if program == 3:
            return
        block = tl.load(x + lanes)
        for case in range(program + 1):
            block = scaled_by_case(block, case)
        if program > 0:
            if program == 4:
                return
            block += doubled(program)
        target = other if program == 2 else out
        tl.store(target + program * 16 + lanes, block)

    x, out, other = small_integers(16), torch.zeros(5, 16), torch.zeros(5, 16)
    kernel[(5,)](x, out, other)
    assert_equal(out, torch.stack([x, x * 10 + 2, x * 0, x * 0, x * 0]))
    assert_equal(other[2], -x * 10 + 4)


def test_long_unrolled_chain():
    @triton.jit
    def kernel(x, out):
        value = tl.load(x + tl.arange(0, 8))
        for k in tl.static_range(300):
            value = (value ^ k) + 3
        tl.store(out + tl.arange(0, 8), value)

    expected, out = torch.arange(8), torch.zeros(8, dtype=torch.int64)
    kernel[(1,)](expected, out)
    for k in range(300):
        expected = (expected ^ k) + 3
    assert_equal(out, expected)


def test_hints_change_nothing():
    @triton.jit
    def kernel(x, out, n):
        tl.assume(n > 0)
        lanes = tl.max_contiguous(tl.multiple_of(tl.arange(0, 16), 16), 16)
        for row in tl.range(0, n, num_stages=3, loop_unroll_factor=2):
            block = tl.load(x + row * 16 + lanes, cache_modifier=".cg", volatile=False)
            tl.debug_barrier()
            tl.store(out + row * 16 + lanes, block + tl.load(x, volatile=True), eviction_policy="evict_last")

    x, out = small_integers(3, 16), torch.zeros(3, 16)
    kernel[(1,)](x, out, 3, num_warps=8, num_stages=4)
    assert_equal(out, x + x[0, 0])


def test_device_print(capfd):
    @triton.jit
    def kernel(x):
        block = tl.load(x + tl.arange(0, 2))
        tl.device_print("100%s : (", block)
        tl.device_print("bits", tl.program_id(0) + 255, hex=True)
        tl.device_print("plain")

    kernel[(1,)](torch.tensor([1.5, -2], dtype=torch.bfloat16))
    assert capfd.readouterr().out.splitlines() == [
        "pid (0, 0, 0) idx (0) 100%s : (: 1.500000",
        "pid (0, 0, 0) idx (1) 100%s : (: -2.000000",
        "pid (0, 0, 0) idx () bits: 0x000000ff",
        "pid (0, 0, 0) plain",
    ]


def test_device_assert_stops_the_program_before_its_store():
    @triton.jit(debug=True)
    def kernel(index, out):
        position = tl.load(index + tl.program_id(0) * 32 + tl.arange(0, 32))
        tl.device_assert(position < 8, "index too large")
        tl.store(out + position, tl.sum(position * 0 + 1))

    index, out = torch.zeros(3, 32, dtype=torch.int32), torch.zeros(16)
    kernel[(3,)](index, out)
    assert out[0] == 32
    index[2, 1], index[2, 31] = 1, 9
    with pytest.raises(KernelAssertionError) as error:
        kernel[(3,)](index, out)
    assert f"{line_of(kernel, 'device_assert')}: index too large (in program (2, 0, 0)" in str(error.value)
    assert not out[1:].any()


@triton.jit
def combine_in_a_loop(a, b):
    while b > 0:
        a, b = b, a % b
    return a


def test_refusal_names_the_op_and_its_line():
    @triton.jit
    def kernel(x):
        tl.store(x, tl.reduce(tl.load(x + tl.arange(0, 4)), 0, combine_in_a_loop))

    with pytest.raises(CompileError) as error:
        kernel[(1,)](torch.ones(4, dtype=torch.int32))
    assert f"{line_of(combine_in_a_loop, 'while')}: `while`" in str(error.value)
