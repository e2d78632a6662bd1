"""Compares random kernels with numpy, in several processes. Exits with 1 if any differs or crashes."""

import argparse
import os
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor

from gems.runtime.target import NAMED_TARGETS

from .matmul import TOTALS

BATCH = 125


def work(seeds, isa, operand, each_off):
    """Names each seed before it runs, so that the parent can tell which one crashed."""
    from gems.compiler.optimisations import ALL, Optimisation

    from .. import sources, targets
    from .trial import Trial

    for seed in seeds:
        print("started", seed, flush=True)
        try:
            trial = Trial(seed, operand)
            trial.check(targets.launcher(isa) if isa else sources.launch)
            for optimisations in [*Optimisation, ALL] if each_off else []:
                trial.check_without(optimisations, isa or targets.HOST)
        except Exception:
            traceback.print_exc()
        else:
            print("passed", seed, flush=True)


def failures_among(seeds, flags):
    command = [sys.executable, "-m", __package__, "--worker", f"--first={seeds[0]}", f"--count={len(seeds)}"]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {
            "GEMS_CACHE_DIR": cache,
            "TRITON_CACHE_DIR": cache,
            "GEMS_VERIFY_IR": "1",
            "OMP_WAIT_POLICY": "passive",
        }
        lines = subprocess.run(
            command + flags, env=environment, stdout=subprocess.PIPE, text=True
        ).stdout.splitlines()
    started = [seed for seed in seeds if f"started {seed}" in lines] or seeds
    rest = seeds[len(started) :]
    failed = [seed for seed in started if f"passed {seed}" not in lines]
    return failed + (failures_among(rest, flags) if rest else [])


def main():
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="how many kernels")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--isa", choices=NAMED_TARGETS, help="default: this CPU's")
    parser.add_argument("--operand", choices=TOTALS, help="start each kernel with a product of this type")
    parser.add_argument("--each-off", action="store_true", help="also without each optimisation, and all")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    if options.worker:
        return work(seeds, options.isa, options.operand, options.each_off)
    flags = [f"--{name}={value}" for name in ("isa", "operand") if (value := getattr(options, name))]
    flags += ["--each-off"] * options.each_off
    batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
    with ThreadPoolExecutor(options.processes) as pool:
        failed = [
            seed for found in pool.map(failures_among, batches, [flags] * len(batches)) for seed in found
        ]
    print(f"{len(seeds) - len(failed)} of {len(seeds)} kernels agree with numpy")
    if failed:
        print("failed seeds:", *failed)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
