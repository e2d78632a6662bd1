"""Runs the probes on ever new draws, until the time is up."""

import itertools
import math
import multiprocessing
import os
import random
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from unittest import mock

import torch

from ....backends.backend import Backend
from ....backends.selection import selected_backend
from ....warning import KernelWarning
from .calls import Call, Sample, calls_of, memory_as_when_enabled
from .draws import Draw
from .probes import PROBES

_MOST_WORKERS = 16  # Each is a process with its own torch, so memory bounds them too.
# After so many draws for each share of a probe, a CPU meets few new kernels.
_CPU_WARM_UP_ROUNDS = 8


def dtypes_on(backend: Backend) -> list[torch.dtype]:
    return (
        [torch.float32, torch.bfloat16] if backend.is_cpu else [torch.float32, torch.bfloat16, torch.float16]
    )


def sweep(
    backend: Backend, seconds: float, seed: int = 0, measure: Callable[[Call], Sample | None] | None = None
) -> Iterator[Sample]:
    """The probe that is furthest behind its share of the time goes next."""
    spent, draws = dict.fromkeys(PROBES, 0.0), Counter[str]()
    deadline = time.perf_counter() + seconds
    with memory_as_when_enabled(backend):
        while (start := time.perf_counter()) < deadline:
            name = min(spent, key=lambda each: spent[each] / PROBES[each].share)
            with _drawn(backend, name, draws[name], seed) as calls:
                samples = list(map(measure or _measure_if_served, calls))
            yield from filter(None, samples)
            draws[name] += 1
            spent[name] += time.perf_counter() - start


def _measure_if_served(call: Call) -> Sample | None:
    return call.measure() if call.can_be_served() else None


def compile_ahead(backend: Backend, seconds: float, seed: int = 0) -> None:
    """Fills the kernel cache for the sweep's first draws, on all cores."""
    count, deadline = min(len(os.sched_getaffinity(0)), _MOST_WORKERS), time.time() + seconds
    work = partial(_compile, count, deadline, seed, torch.get_num_threads())
    # Idle threads that spin would take the cores from the other workers.
    environment = mock.patch.dict(os.environ, OMP_WAIT_POLICY="PASSIVE")
    with environment, ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(work, range(count)))


def _compile(workers: int, deadline: float, seed: int, threads: int, worker: int) -> None:
    backend = selected_backend()
    torch.set_num_threads(threads)
    rounds = range(_CPU_WARM_UP_ROUNDS) if backend.is_cpu else itertools.count()
    draws = (
        (name, number)
        for round in rounds
        for name, probe in PROBES.items()
        for number in range(int(round * probe.share), int((round + 1) * probe.share))
    )
    for name, number in itertools.islice(draws, worker, None, workers):
        if time.time() > deadline:
            return
        with _drawn(backend, name, number, seed) as calls:
            for call in calls:
                call.can_be_served()


@contextmanager
def _drawn(backend: Backend, name: str, number: int, seed: int) -> Iterator[list[Call]]:
    """The calls of a probe's draw with this number, under that draw's count of threads."""
    key, all_threads = f"{seed} {name} {number}", torch.get_num_threads()
    chooser = random.Random(f"{key} settings")
    dtype, threads = chooser.choice(dtypes_on(backend)), chooser.choice(_thread_counts(backend, all_threads))
    draw = Draw(key, dtype, torch.device(backend.device_type), threads)
    torch.set_num_threads(threads)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", KernelWarning)  # Such a call is not served, and gives no sample.
            yield _distinct(calls_of(partial(PROBES[name].program, draw), backend, PROBES[name].ops))
    finally:
        torch.set_num_threads(all_threads)


def _thread_counts(backend: Backend, most: int) -> list[int]:
    """Each as often as it should be drawn."""
    if not backend.is_cpu:
        return [most]
    return [most, most, 1] if most < 8 else [most, most, most, most, math.isqrt(most), 1, 1]


def _distinct(calls: list[Call]) -> list[Call]:
    """Only the last call of each overload, since a probe's set-up may make others.

    Of products it keeps three, as many as a layer's forward and backward passes make.
    """
    counts, kept = Counter[str](), []
    for call in reversed(calls):
        counts[call.operator.name] += 1
        if counts[call.operator.name] <= (3 if call.operator.family == "blas" else 1):
            kept.append(call)
    return kept
