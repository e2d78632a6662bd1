"""One op: check the result, prove that gems served it, then time it against stock."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch

import gems
from gems.tools import coverage, timing
from gems.tools.inputs import Maker
from gems.tools.results import bytes_moved, snapshot

from .alternate import Side, alternate, median, on_clock
from .case import Case
from .jobs import Job, Settings
from .results import Figure, Result, ratio_and_spread


def measure_op(case: Case, job: Job, settings: Settings) -> Result:
    result, device = job.result(*[] if settings.force else ["plain"]), settings.device
    result.target = case.target.on(device) if settings.force and not job.is_grown else None
    arguments = case.inputs(Maker(job.dtype, device), *job.shape)
    ours = partial(case.kernel or case.call, *arguments)
    served, output, fallback = _first_call(case, ours, settings)
    if fallback:
        return result.failed("fallback", fallback)
    traffic, output = bytes_moved(arguments, output), snapshot(output)
    complaint = case.check(output, case.call, arguments)
    del output

    # Registering few overloads is quicker, but a fused op's name does not tell which one leads to it.
    only = None if any(name.startswith("gems.") for name in served) else served
    enabled = partial(gems.use_gems, only=only, force=settings.force) if served else nullcontext
    sides = {"gems": Side(ours, enabled), "stock": Side(partial(case.call, *arguments))}
    if case.share_of_fp32 and device.type == "cpu" and job.dtype.itemsize == 2:
        wide = case.inputs(Maker(torch.float32, device), *job.shape)
        sides["fp32"] = Side(partial(case.call, *wide), enabled)
    if settings.compile and not complaint:
        _add_compiled(sides, result, case, arguments)
    for side in sides.values():
        with side.context():
            side.call()

    rounds = alternate(sides, settings)
    seconds = {name: on_clock(times, case.clock) for name, times in rounds.items()}
    ratio, spread = ratio_and_spread(seconds["stock"], seconds["gems"])
    if complaint:  # As for a rival, the speed goes into the note alone, and so into no mean.
        return result.failed("wrong", f"{complaint}, at {ratio:.2f}x")
    result.gems, result.stock = median(rounds["gems"]), median(rounds["stock"])
    result.ratio, result.spread = ratio, spread
    if "compile" in sides:
        result.others["compile"] = ratio_and_spread(seconds["stock"], seconds["compile"])[0]
    if "fp32" in sides:
        share = ratio_and_spread(seconds["fp32"], seconds["gems"])[0]
        result.figures.append(Figure("of gems' fp32 rate", share, at_least=case.share_of_fp32))
        result.target = None
    if device.type == "cpu":
        with enabled():
            host = timing.cpu_host_time(ours, result.gems.call)
        result.gems = replace(result.gems, kernel=max(result.gems.call - host, 0.0), host=host)
    if case.clock == "kernel":
        flops = case.flops(*job.shape) if case.flops else 0
        result.ceiling, least = timing.roofline(device, job.dtype, traffic, flops)
        result.share_of_ceiling = least / (result.gems.kernel or result.gems.call)
    return result


def _first_call(case: Case, call: timing.Call, settings: Settings) -> tuple[list[str], object, str | None]:
    """The overloads that gems served, the output, and what was left to stock torch, if anything."""
    if case.kernel:
        return [], call(), None
    with gems.use_gems(force=settings.force):
        output = call()  # Not recorded, since planning may copy a table to the device.
        with gems.record() as calls:
            call()
        with coverage.measure() as counted:
            call()
    left = [f"{name}: {reason}" for name, reason in counted.stock or calls.fallbacks]
    if not left and not calls.handled:
        left = ["no gems kernel ran"]
    return sorted(calls.handled), output, "; ".join(left) or None


def _add_compiled(sides: dict[str, Side], result: Result, case: Case, arguments: list[object]) -> None:
    torch.compiler.reset()
    compiled = partial(torch.compile(lambda *values: case.call(*values), dynamic=False), *arguments)
    try:
        complaint = case.check(snapshot(compiled()), case.call, arguments)
    except Exception:
        result.others["compile"] = "error"
        return
    if complaint:
        result.others["compile"] = "wrong"
    else:
        sides["compile"] = Side(compiled)
