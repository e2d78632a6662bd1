"""Times several ways of doing one thing in turns, so that a drift in the machine's speed falls on all."""

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

from gems.tools import timing
from gems.tools.timing import Times

from .jobs import Settings

FEWEST_ROUNDS = 3


@dataclass(frozen=True)
class Side:
    call: Callable[[], Any]
    context: Callable[[], AbstractContextManager[Any]] = nullcontext


def alternate(sides: Mapping[str, Side], settings: Settings) -> dict[str, list[Times]]:
    """For single ops."""
    sample = partial(timing.sample, device=settings.device, seconds=settings.seconds)
    budget = 8 * settings.rounds * settings.seconds * len(sides)
    return take_turns(sides, sample, FEWEST_ROUNDS, settings.rounds, budget)


def take_turns(
    sides: Mapping[str, Side], sample: Callable[[timing.Call], Times], fewest: int, most: int, budget: float
) -> dict[str, list[Times]]:
    """Beyond the fewest rounds, none starts after `budget` seconds."""
    rounds: dict[str, list[Times]] = {name: [] for name in sides}
    deadline = time.perf_counter() + budget
    for number in range(most):
        if number >= fewest and time.perf_counter() > deadline:
            break
        for name in list(sides)[:: -1 if number % 2 else 1]:
            with sides[name].context():
                rounds[name].append(sample(sides[name].call))
    return rounds


def on_clock(rounds: list[Times], clock: str) -> list[float]:
    """A CPU's rounds have only the whole call."""
    return [getattr(times, clock) or times.call for times in rounds]


def median(rounds: list[Times]) -> Times:
    parts = zip(*map(astuple, rounds), strict=True)
    return Times(*(None if None in part else statistics.median(part) for part in parts))
