"""A first call, in a process that has compiled nothing."""

import tempfile
from functools import partial

import torch
import triton
import triton.language as tl

import gems
from gems.tools import timing
from gems.tools.inputs import Maker

from . import cases
from .case import Model, Startup
from .jobs import Job, Settings
from .results import Figure, Result
from .worker import Worker


def measure_startup(case: Startup, job: Job, settings: Settings) -> Result:
    result = (
        job.result("force" if settings.force else "plain")
        if isinstance(case.subject, Model)
        else job.result()
    )
    with tempfile.TemporaryDirectory() as folder:
        caches = {"GEMS_CACHE_DIR": f"{folder}/gems", "TRITON_CACHE_DIR": f"{folder}/triton"}
        for name, limit in (("cold cache", case.cold_at_most), ("warm cache", case.warm_at_most)):
            with Worker(caches) as worker:
                seconds = worker.call(_first_call, job, settings)
            result.figures.append(Figure(name, seconds, " s", at_most=limit.on(settings.device)))
    return result


def _first_call(job: Job, settings: Settings) -> float:
    subject, device = cases.find(job.name)[1].subject, settings.device
    if isinstance(subject, Model):
        step = subject.build(device, job.dtype, *job.shape).steps().timed
        with gems.use_gems(force=settings.force):
            return timing.wall_time(step, device).call
    # The cost of one more kernel: the compiler is loaded first, and the kernel's own time is taken off.
    _touch[(1,)](torch.empty(1, device=device))
    launch = partial(subject.kernel, *subject.inputs(Maker(job.dtype, device), *job.shape))
    return max(timing.wall_time(launch, device).call - timing.wall_time(launch, device).call, 0.0)


@triton.jit
def _touch(out_ptr):
    tl.store(out_ptr, 0.0)
