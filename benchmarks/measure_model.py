"""A whole model: stock, `force=True` and plain `enable()`, each on a copy of the same weights.

A patched model runs by itself ("patch") and under plain `enable()`.
"""

import gc
import itertools
from contextlib import nullcontext
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile

import gems
from gems.tools import coverage, timing

from .alternate import Side, alternate, median, on_clock
from .case import Model, PerDevice
from .jobs import Job, Settings
from .results import Figure, Result, ratio_and_spread

PLAIN_TARGET = PerDevice(0.97, 1.0)
CHECKED_STEPS = 2


def measure_model(case: Model, job: Job, settings: Settings) -> list[Result]:
    device = settings.device
    torch.manual_seed(0)
    new_step = case.build(device, job.dtype, *job.shape)
    before = _live_bytes(device)
    sides = {"stock": Side(new_step())}
    expected = first_steps(sides["stock"])
    weights = _live_bytes(device) - before  # with the optimiser's state

    targets = _targets(case, device)
    results = {name: job.result(name) for name in targets}
    for name, result in results.items():
        result.target = targets[name]
        context = nullcontext if name == "patch" else partial(gems.use_gems, force=name == "force")
        side = Side(new_step(prepare=gems.patch) if case.patched else new_step(), context)
        try:
            if _is_right_and_served(side, expected, case, result):
                sides[name] = side
        except Exception as error:  # the other mode may still work
            result.failed("error", f"{type(error).__name__}: {error}")
    if len(sides) == 1:
        return list(results.values())

    rounds = alternate(sides, settings, sample_steps)
    peaks = {name: weights + _transient_bytes(side, device) for name, side in sides.items()}
    for name in sides.keys() - {"stock"}:
        result = results[name]
        result.gems, result.stock = median(rounds[name]), median(rounds["stock"])
        result.ratio, result.spread = ratio_and_spread(
            *(on_clock(rounds[s], "call") for s in ("stock", name))
        )
        result.figures += [
            Figure("peak memory", peaks[name] / 2**20, " MiB"),
            Figure("of stock's peak", peaks[name] / peaks["stock"], at_most=case.memory_at_most.on(device)),
        ]
    return list(results.values())


def _targets(case: Model, device: torch.device) -> dict[str, float | None]:
    target = case.target.on(device)
    if not case.patched:
        return {"force": target, "plain": PLAIN_TARGET.on(device)}
    return {"patch": None if device.type == "cpu" else target, "plain": target}


def first_steps(side: Side) -> torch.Tensor:
    with side.context():
        outputs = [side.call() for _ in range(CHECKED_STEPS)]
    return torch.stack(outputs).double()


def complaint_about(actual: torch.Tensor, expected: torch.Tensor, case: Model) -> str | None:
    error = float((actual - expected).norm() / expected.norm())
    return None if error <= case.tolerance else f"a relative error of {error:.2g} in the first steps"


def sample_steps(step: timing.Call, device: torch.device, seconds: float) -> timing.Times:
    """Wall time, as a user sees it. A short step is run again, since enabling gems leaves it cold."""
    first = timing.wall_time(step, device)
    return timing.Times((first if first.call > 1 else timing.wall_time(step, device, 2)).call)


def _is_right_and_served(side: Side, expected: torch.Tensor, case: Model, result: Result) -> bool:
    if complaint := complaint_about(first_steps(side), expected, case):
        result.failed("wrong", complaint)
        return False
    with side.context(), coverage.measure() as calls:
        side.call()
    if not calls.served:
        result.failed("fallback", "no gems kernel ran")
        return False
    result.figures.append(Figure("calls served", 100 * calls.share, "%"))
    return True


def _live_bytes(device: torch.device) -> int:
    gc.collect()
    if device.type != "cpu":
        return int(torch.get_device_module(device.type).memory_allocated())
    tensors = (each for each in gc.get_objects() if type(each) in (torch.Tensor, torch.nn.Parameter))
    storages = (tensor.untyped_storage() for tensor in tensors if torch._C._has_storage(tensor))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def _transient_bytes(side: Side, device: torch.device) -> int:
    """The most that torch's allocator holds during a step, above what it held before."""
    with side.context():
        if device.type != "cpu":
            module = torch.get_device_module(device.type)
            module.reset_peak_memory_stats()
            before = module.memory_allocated()
            side.call()
            return int(module.max_memory_allocated() - before)
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=False) as profiled:
            side.call()
    events = [event for event in profiled.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in events), initial=0))
