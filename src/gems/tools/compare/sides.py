"""The ways to run a script, and what was measured of each."""

import json
import statistics
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..coverage import Coverage


@dataclass
class OpTime:
    calls: int = 0
    served: int = 0  # Of those calls, by gems.
    seconds: float = 0.0


class Timing(NamedTuple):
    """Of one run. Starting Python and importing torch are in neither part."""

    run: float
    start_up: float  # In `enable`, and in compiling or loading kernels.


@dataclass
class Observation:
    """What the warm-up run saw. The last two are missing if the script cannot run with its ops watched."""

    served: int  # Calls, on all threads.
    switches_itself: bool  # Whether the script called `enable`, `disable` or `use_gems`.
    ops: dict[str, OpTime] | None = None
    coverage: Coverage | None = None


class Failure(NamedTuple):
    cause: str  # Completes "The script ...".
    output: str  # The end of what it printed.


@dataclass
class Side:
    name: str
    arguments: dict[str, Any] | None  # Of `enable`; None for stock torch.
    timings: list[Timing] = field(default_factory=list)
    observation: Observation | None = None
    failure: Failure | None = None

    @property
    def runs(self) -> list[float]:
        return [each.run for each in self.timings]

    @property
    def run(self) -> float:
        return statistics.median(self.runs)

    @property
    def start_up(self) -> float:
        return statistics.median(each.start_up for each in self.timings)

    @property
    def ops(self) -> dict[str, OpTime] | None:
        return self.observation.ops if self.observation else None

    @property
    def is_idle(self) -> bool:
        """Whether gems is known to have served no call."""
        return self.observation is not None and not self.observation.served

    @property
    def enable_line(self) -> str | None:
        if self.arguments is None:
            return None
        # JSON spells names and lists of them as Python's formatters do.
        spelled = (
            f"{key}={True if value is True else json.dumps(value)}" for key, value in self.arguments.items()
        )
        return f"gems.enable({', '.join(spelled)})"


@dataclass
class Sides:
    stock: Side
    plain: Side
    forced: Side
    tailored: Side | None = None  # With the names in `force` and `unused` that the ops' times suggest.

    def all(self) -> list[Side]:
        """From the least change to the most."""
        return [each for each in (self.stock, self.plain, self.tailored, self.forced) if each]

    def working(self) -> list[Side]:
        return [each for each in self.all() if not each.failure]


def sides_for(only: list[str] | None, unused: list[str] | None, random: str | None) -> Sides:
    given = {"only": only, "unused": unused, "random": random}
    plain = {key: value for key, value in given.items() if value is not None}
    # With other random numbers a script may do other work, such as sampling a longer text.
    forced = {**plain, "force": True, "random": random or "torch"}
    return Sides(Side("stock", None), Side("plain", plain), Side("forced", forced))
