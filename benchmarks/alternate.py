"""Times several ways of doing one thing in turns, so that a drift in the machine's speed falls on all."""

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import astuple, dataclass
from typing import Any

from gems.tools import timing
from gems.tools.timing import Times

from .jobs import Settings

FEWEST_ROUNDS = 3


@dataclass(frozen=True)
class Side:
    call: Callable[[], Any]
    context: Callable[[], AbstractContextManager[Any]] = nullcontext


def alternate(
    sides: Mapping[str, Side], settings: Settings, sample: Callable[..., Times] = timing.sample
) -> dict[str, list[Times]]:
    rounds: dict[str, list[Times]] = {name: [] for name in sides}
    deadline = time.perf_counter() + 8 * settings.rounds * settings.seconds * len(sides)
    for number in range(settings.rounds):
        if number >= FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        for name in list(sides)[:: -1 if number % 2 else 1]:
            with sides[name].context():
                rounds[name].append(sample(sides[name].call, settings.device, settings.seconds))
    return rounds


def on_clock(rounds: list[Times], clock: str) -> list[float]:
    """A CPU's rounds have only the whole call."""
    return [getattr(times, clock) or times.call for times in rounds]


def median(rounds: list[Times]) -> Times:
    parts = zip(*map(astuple, rounds), strict=True)
    return Times(*(None if None in part else statistics.median(part) for part in parts))
