"""`gems tune --defaults`: compile, measure, fit, store."""

import math
import statistics
import time
from collections.abc import Sequence

import torch

import gems

from ....backends.backend import Backend
from ....backends.defaults import user_files
from ....backends.tuned import device_name
from ....dispatch.catalogue import operators_of
from ....userfiles import StrPath, UserError, check_writable, write_text
from .calls import Sample
from .files import render_fits
from .fitting import Fit, fit
from .sweep import compile_ahead, dtypes_on, sweep

MINUTES = 4.5
_COMPILING_SHARE = 0.35  # Of the time, at most.
_SECONDS_BETWEEN_LINES = 10
# With fewer, the rules would serve less than those that gems ships, and would still go before them.
_FEWEST_SAMPLES = 1000


def run(backend: Backend, minutes: float, output: StrPath | None, is_dry_run: bool) -> int:
    if not 0 < minutes < math.inf:
        raise UserError("--minutes takes a number above 0")
    path = output or user_files(backend).sweep
    if not is_dry_run:
        check_writable(path)
    gems.disable()
    samples = _collect(backend, 60 * minutes)
    if len(samples) < _FEWEST_SAMPLES:
        raise UserError(
            f"only {len(samples)} calls were timed, and rules need {_FEWEST_SAMPLES:,}. Nothing was stored. "
            "Run it again, now that kernels are compiled, or give it more --minutes"
        )
    fits = fit_samples(backend, samples)
    _print_summary(backend, samples, fits)
    if not is_dry_run:
        write_text(path, rules_text(backend, samples, fits))
        print(f"Wrote {path}." + ("" if output else " Plain gems.enable() obeys it; delete it to go back."))
    return 0


def fit_samples(backend: Backend, samples: Sequence[Sample]) -> dict[str, Fit]:
    families = {name: operator.family for name, operator in operators_of(backend).items()}
    return fit([sample for sample in samples if sample.facts.dtype in dtypes_on(backend)], families)


def rules_text(backend: Backend, samples: Sequence[Sample], fits: dict[str, Fit]) -> str:
    threads = max(sample.facts.threads for sample in samples)
    machine = device_name(backend) + (f", up to {threads} threads" if backend.is_cpu else "")
    source = f"{len(samples):,} calls: {machine}, torch {torch.__version__}"
    heading = f"Written by `gems tune --defaults` from {source}."
    return render_fits(backend, fits, threads, heading)


def _collect(backend: Backend, seconds: float) -> list[Sample]:
    start = shown = time.perf_counter()
    print(f"Timing gems against stock torch on {device_name(backend)}. Leave the machine idle.")
    print("Compiling kernels", flush=True)
    compile_ahead(backend, _COMPILING_SHARE * seconds)
    samples = []
    for sample in sweep(backend, start + seconds - time.perf_counter()):
        samples.append(sample)
        if (now := time.perf_counter()) > shown + _SECONDS_BETWEEN_LINES:
            print(f"{min((now - start) / seconds, 1):4.0%}  {len(samples):,} calls timed", flush=True)
            shown = now
    return samples


def _print_summary(backend: Backend, samples: Sequence[Sample], fits: dict[str, Fit]) -> None:
    print(f"\n{'family':<14}{'calls':>7}{'served':>8}{'mean speed-up where served':>28}")
    for family, each in fits.items():
        count = sum(operators_of(backend)[sample.overload].family == family for sample in samples)
        speedups = [speedup for win in each.wins for speedup in win.speedups]
        mean = f"{statistics.geometric_mean(speedups):.2f}x" if speedups else "-"
        print(f"{family:<14}{count:>7,}{len(speedups) / count:>8.0%}{mean:>28}")
