import gc
import itertools
import resource
import tracemalloc
from pathlib import Path

import pytest
import torch

import gems
from gems.backends.cpu import CPU
from gems.plan.builder import launcher_of


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_ever_changing_shapes_hold_memory_flat_and_compile_few_kernels(mode, monkeypatch, either_entry):
    calls = 1_000_000 if mode == "full" else 3600
    lap = 3 * 498  # Through all numbers of columns: plans for large ones hold more int objects.
    for module in ("gems.dispatch.entry", "gems.dispatch.native.entry"):
        monkeypatch.setattr(f"{module}._MOST_PLANS", 100)
    memory = torch.ones(1 << 19)
    shapes = itertools.product(range(2, 1000), range(2, 500))

    def run(count, shapes=shapes):
        for rows, columns in itertools.islice(shapes, count // 3):
            x = memory[: rows * columns].view(rows, columns)
            (x * 0.5 + x[0]).sum(1)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with gems.use_gems(force=True, devices="cpu"), gems.record() as recorded:
        # Tiles are powers of two, so these shapes meet every kernel that the others can need.
        run(calls, itertools.product([2**k for k in range(1, 11)], [2**k for k in range(1, 10)]))
        kernels = set(launcher_of(CPU).kernels)
        run(calls // 10)
        resident = resident_bytes()
        run(calls - calls // 10 - 2 * lap)
        grown = resident_bytes() - resident  # Native memory too, which tracemalloc does not see.
        tracemalloc.start()
        try:
            first, second = run(lap), run(lap)
        finally:
            tracemalloc.stop()
    assert recorded.handled.total() >= calls - 3
    assert grown < 32 * 2**20
    assert (
        second < 1.1 * first + lap
    )  # The native entry holds next to nothing; a leak is bytes for each call.
    assert set(launcher_of(CPU).kernels) == kernels


def test_changing_numbers_need_no_new_plans(either_entry, plans_made):
    x = torch.ones(7)
    with gems.use_gems(force=True, devices="cpu"), gems.record() as calls:
        for step in range(200):
            x.add_(x, alpha=step / 1e5)
    assert calls.handled["add_.Tensor"] == 200
    assert plans_made["add_.Tensor"] == 1


def test_calls_that_raise_leak_nothing(mode, either_entry):
    """The first fails in a kernel, with temporaries alive; the second in the stock kernel."""
    x, index = torch.ones(1 << 10, 64), torch.tensor([5, 1 << 10])

    def run(count):
        for _ in range(count):
            with pytest.raises(IndexError):
                x[index]
            with pytest.raises(RuntimeError, match="must match"):
                x.clone() + index
        gc.collect()
        return resident_bytes()

    with gems.use_gems(force=True, devices="cpu"), gems.record() as calls:
        before = run(50)
        assert run(20_000 if mode == "full" else 400) - before < 32 * 2**20  # Each turn clones 256 KiB.
    assert {reason for _, reason in calls.fallbacks} == {"invalid value", "invalid argument"}
    assert (x._use_count(), index._use_count()) == (1, 1)
