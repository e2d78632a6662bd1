"""A whole model: stock, `force=True` and plain `enable()`, each on a copy of the same weights.

A patched model runs by itself ("patch") and under plain `enable()`. On request the model is also compiled
with gems' back end ("backend"), and plain `enable()` serves what lies outside its graphs.
"""

import gc
import importlib.util
import itertools
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

import gems
from gems.tools import coverage, timing

from .alternate import FEWEST_ROUNDS, Side, median, on_clock, take_turns
from .case import Model
from .jobs import Job, Settings
from .results import Figure, Result, ratio_and_spread
from .worker import describe
from .workloads import Generation, Inference, StaticDecoding, Steps, Workload

PLAIN_TARGET = 0.98
CHECKED_STEPS = 2
MOST_ROUNDS, MOST_REPEATS = 15, 50


@dataclass
class Contender:
    """One way to run a model."""

    steps: Steps
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    first_seconds: list[float] = field(default_factory=list)

    def first_outputs(self) -> torch.Tensor:
        outputs = []
        with self.context():
            for _ in range(CHECKED_STEPS):
                start = time.perf_counter()
                outputs.append(self.steps.checked().cpu())  # which waits for the device
                self.first_seconds.append(time.perf_counter() - start)
        return torch.stack(outputs).double()


def measure_model(case: Model, job: Job, settings: Settings) -> list[Result]:
    device, targets = settings.device, _targets(case, settings)
    results = {name: job.result(name) for name in targets}
    if missing := [name for name in case.needs if not importlib.util.find_spec(name)]:
        return [result.failed("skipped", f"needs {' and '.join(missing)}") for result in results.values()]
    try:
        workload = build(case, job, device)
        stock, expected, weights = start_stock(workload, device)
    except Exception as error:
        return [result.failed("error", describe(error)) for result in results.values()]
    contenders, bytes_saved = {"stock": stock}, 0

    def prepare(model: torch.nn.Module) -> None:
        nonlocal bytes_saved
        if case.quantized:
            bytes_saved = gems.quantize(model, case.quantized).bytes_saved
        if case.patched:
            gems.patch(model)

    def prepare_and_compile(model: torch.nn.Module) -> None:
        prepare(model)
        torch.compiler.reset()
        freezes = isinstance(workload, Inference | Generation | StaticDecoding)
        model.compile(backend="gems", options={"freeze": freezes})

    for name, result in results.items():
        result.target = targets[name]
        context = nullcontext if name == "patch" else partial(gems.use_gems, force=name == "force")
        ours = Contender(workload.steps(prepare_and_compile if name == "backend" else prepare), context)
        try:
            if complaint := complaint_about(ours.first_outputs(), expected, case.tolerance.on(device)):
                result.failed("wrong", complaint)
                continue
            share = _share_in_graphs(ours) if name == "backend" else _share_served(ours)
        except Exception as error:  # the other mode may still work
            result.failed("error", describe(error))
            continue
        # A model is timed even if nothing was served: its user still pays for the declined calls.
        contenders[name] = ours
        result.figures += [
            Figure("calls served", 100 * share, "%"),
            Figure("first step", ours.first_seconds[0], " s"),
        ]
    if len(contenders) == 1:
        return list(results.values())

    peaks = {name: weights + transient_bytes(each, device) for name, each in contenders.items()}
    rounds = time_steps(contenders, case, settings)
    for name in contenders.keys() - {"stock"}:
        result = results[name]
        peaks[name] -= bytes_saved
        result.gems, result.stock = median(rounds[name]), median(rounds["stock"])
        result.ratio, result.spread = ratio_and_spread(
            *(on_clock(rounds[s], "call") for s in ("stock", name))
        )
        if name == "backend":  # Its workspace and its folded weights outlive a step, and so would be missed.
            continue
        result.figures += [
            Figure("peak memory", peaks[name] / 2**20, " MiB"),
            Figure("of stock's peak", peaks[name] / peaks["stock"], at_most=case.memory_at_most.on(device)),
        ]
    return list(results.values())


def start_stock(workload: Workload, device: torch.device) -> tuple[Contender, torch.Tensor, int]:
    """Stock's side, its first outputs, and the bytes of its weights with the optimiser's state."""
    before = _live_bytes(device)
    stock = Contender(workload.steps())
    outputs = stock.first_outputs()
    return stock, outputs, _live_bytes(device) - before - outputs.nbytes * (device.type == "cpu")


def _share_served(contender: Contender) -> float:
    with contender.context(), coverage.measure() as calls:
        contender.steps.checked()
    return calls.share


def _share_in_graphs(contender: Contender) -> float:
    """`coverage` would make the model run eagerly. Without `enable()`, only graphs are counted."""
    with gems.record() as calls:
        contender.steps.checked()
    return calls.handled.total() / (calls.handled.total() + calls.fallbacks.total())


def build(case: Model, job: Job, device: torch.device) -> Workload:
    torch.manual_seed(0)
    return case.build(device, job.dtype, *job.shape)


def _targets(case: Model, settings: Settings) -> dict[str, float | None]:
    """For each mode that runs."""
    target = case.target.on(settings.device)
    if case.patched:
        targets = {"patch": None if settings.device.type == "cpu" else target, "plain": target}
    else:
        targets = {"force": target, "plain": PLAIN_TARGET}
    targets = targets if settings.force else {"plain": targets["plain"]}
    return targets | {"backend": None} if settings.backend else targets


def complaint_about(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> str | None:
    error = float((actual - expected).norm() / expected.norm())
    return None if error <= tolerance else f"a relative error of {error:.2g} in the first steps"


def time_steps(
    contenders: Mapping[str, Contender], case: Model, settings: Settings
) -> dict[str, list[timing.Times]]:
    """Wall time, as a user sees it. All take the same number of steps, so they meet the same inputs."""
    turn_seconds = settings.budget / MOST_ROUNDS / len(contenders)
    fitting = int(turn_seconds / contenders["stock"].first_seconds[-1]) if case.is_repeatable else 0

    def sample(step: timing.Call) -> timing.Times:
        if case.is_repeatable:
            step()  # The other side's turn has left the caches cold, and gems' arena empty.
        return timing.Times(timing.wall_time(step, settings.device, min(max(fitting, 1), MOST_REPEATS)).call)

    sides = {name: Side(each.steps.timed, each.context) for name, each in contenders.items()}
    return take_turns(sides, sample, FEWEST_ROUNDS if case.is_repeatable else 2, MOST_ROUNDS, settings.budget)


def _live_bytes(device: torch.device) -> int:
    gc.collect()
    if device.type != "cpu":
        return int(torch.get_device_module(device.type).memory_allocated())
    tensors = (each for each in gc.get_objects() if type(each) in (torch.Tensor, torch.nn.Parameter))
    storages = (tensor.untyped_storage() for tensor in tensors if torch._C._has_storage(tensor))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def transient_bytes(contender: Contender, device: torch.device) -> int:
    """The most that torch's allocator holds during a step, above what it held before."""
    with contender.context():
        if device.type != "cpu":
            module = torch.get_device_module(device.type)
            module.reset_peak_memory_stats()
            before = module.memory_allocated()
            contender.steps.checked()
            return int(module.max_memory_allocated() - before)
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=False) as profiled:
            contender.steps.checked()
    events = [event for event in profiled.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in events), initial=0))
