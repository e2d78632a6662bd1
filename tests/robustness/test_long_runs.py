import gc
import itertools
import resource
import tracemalloc
from pathlib import Path

import torch

import gems
from gems.backends.cpu import CPU
from gems.dispatch import entry
from gems.plan.builder import launcher_of


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_ever_changing_shapes_hold_memory_flat_and_compile_few_kernels(mode, monkeypatch):
    calls = 1_000_000 if mode == "full" else 3600
    lap = 3 * 498  # Through all numbers of columns: plans for large ones hold more int objects.
    monkeypatch.setattr(entry, "_MOST_PLANS", 100)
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
    assert second < 1.1 * first
    assert set(launcher_of(CPU).kernels) == kernels


def test_changing_numbers_need_no_new_plans():
    x, before = torch.ones(7), sum(map(len, entry._all_plans))
    with gems.use_gems(force=True, devices="cpu"), gems.record() as calls:
        for step in range(200):
            x.add_(x, alpha=step / 1e5)
    assert calls.handled["add_.Tensor"] == 200
    assert sum(map(len, entry._all_plans)) <= before + 1
