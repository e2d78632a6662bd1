"""`python -m benchmarks.rules`: do the calls that plain `enable()` serves really win?

It runs the probes of `gems tune --defaults` from another seed, so on shapes that made no rule.
"""

import argparse
import statistics
from collections.abc import Sequence
from dataclasses import asdict

from gems.backends.defaults import Facts, is_served, rules_for
from gems.backends.selection import selected_backend
from gems.meta.declining import Declined
from gems.tools.timing import format_seconds
from gems.tools.tune.defaults.calls import Call, Sample
from gems.tools.tune.defaults.sweep import sweep

FLOOR = 0.85
_ROUNDS_FOR_A_LOSS = 15


def is_served_by_default(call: Call) -> bool:
    rules = rules_for(call.backend, call.operator.name, call.operator.family)
    try:
        return is_served(rules, call.facts()) and call.can_be_served()
    except Declined:  # It has no facts, as with an optimiser's step count on the host.
        return False


class Check:
    def __init__(self) -> None:
        self.declined = 0

    def __call__(self, call: Call) -> Sample | None:
        if not is_served_by_default(call):
            self.declined += 1
            return None
        sample = call.measure()
        # Among thousands of short timings, some meet another process.
        return call.measure(_ROUNDS_FOR_A_LOSS) if sample.speedup < FLOOR else sample


def report(samples: Sequence[Sample], declined: int) -> list[str]:
    lines = [f"Plain enable() serves {len(samples):,} of {len(samples) + declined:,} calls."]
    if not samples:
        return lines
    speedups = [sample.speedup for sample in samples]
    losses = sorted((each for each in samples if each.speedup < FLOOR), key=lambda each: each.speedup)
    lines += [
        f"Stock's time over gems': geometric mean {statistics.geometric_mean(speedups):.2f}, "
        f"median {statistics.median(speedups):.2f}, least {min(speedups):.2f}.",
        f"Below {FLOOR}: {len(losses)} ({len(losses) / len(samples):.1%}).",
    ]
    for loss in losses:
        facts = " ".join(f"{k}={v}" for k, v in asdict(loss.facts).items() if v != getattr(Facts, k))
        lines.append(f"{loss.speedup:6.2f}  {format_seconds(loss.seconds):>8}  {loss.overload}  {facts}")
    return lines


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rules", description=__doc__)
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seed", type=int, default=1, help="the rules were made from 0")
    options, check = parser.parse_args(argv), Check()
    samples = list(sweep(selected_backend(), options.seconds, options.seed, check))
    print("\n".join(report(samples, check.declined)))


if __name__ == "__main__":
    main()
