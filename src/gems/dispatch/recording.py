"""`gems.record()`."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..userfiles import StrPath, check_writable, write_text

LOG_VERSION = 1
# Native code holds the counters' addresses, so the array cannot grow. This is some 50 for each overload.
_MOST_OUTCOMES = 1 << 16


class Outcome(NamedTuple):
    overload: str
    reason: str | None  # Why the call was declined, if it was.


class NativeCounts:
    """Native entries run no Python, so they increment these counters, while someone records."""

    def __init__(self) -> None:
        self.counts = np.zeros(_MOST_OUTCOMES, np.int64)
        self.is_wanted = np.zeros(1, np.int64)
        self.outcomes: dict[Outcome, int] = {}  # The place of each one's count.

    def address_of(self, outcome: Outcome) -> int:
        place = self.outcomes.setdefault(outcome, len(self.outcomes))
        return self.counts[place:].ctypes.data

    def read(self) -> NDArray[np.int64]:
        return self.counts[: len(self.outcomes)].copy()


native_counts = NativeCounts()


class Calls:
    def __init__(self) -> None:
        self._handled: Counter[str] = Counter()
        self._fallbacks: Counter[tuple[str, str]] = Counter()
        self._seen: NDArray[np.int64] | None = native_counts.read()  # None once the block has ended.

    @property
    def handled(self) -> Counter[str]:
        """By overload."""
        self._catch_up()
        return self._handled

    @property
    def fallbacks(self) -> Counter[tuple[str, str]]:
        """By overload and reason."""
        self._catch_up()
        return self._fallbacks

    def __repr__(self) -> str:
        return f"Calls(handled={self.handled}, fallbacks={self.fallbacks})"

    def _count(self, overload: str, reason: str | None, calls: int = 1) -> None:
        if reason is None:
            self._handled[overload] += calls
        else:
            self._fallbacks[overload, reason] += calls

    def _catch_up(self) -> None:
        if (before := self._seen) is None:
            return
        self._seen = native_counts.read()
        new = self._seen.copy()
        new[: len(before)] -= before
        outcomes = list(native_counts.outcomes)
        for place in new.nonzero()[0]:
            self._count(*outcomes[place], int(new[place]))

    def _stop(self) -> None:
        self._catch_up()
        self._seen = None

    def _as_log(self) -> str:
        rows = [(name, "gems", calls, "") for name, calls in self.handled.items()]
        rows += [(name, "torch", calls, why) for (name, why), calls in self.fallbacks.items()]
        lines = [f"{name}\t{who}\t{calls}\t{' '.join(why.split())}" for name, who, calls, why in sorted(rows)]
        return "\n".join([f"# gems log {LOG_VERSION}: overload, served by, calls, reason", *lines, ""])


# The Python entries and compiled graphs call each of these with every outcome.
recorders: list[Callable[..., Any]] = []


@contextmanager
def record(log: StrPath | None = None) -> Iterator[Calls]:
    """Counts the calls that reach gems, from every thread: autograd runs on threads of its own.

    The counts are also written to the file `log` when the block ends, even if it raises.
    """
    if log is not None:
        log = os.path.abspath(log)  # The block may change the directory.
        check_writable(log)
    calls = Calls()
    recorders.append(calls._count)
    native_counts.is_wanted[0] = 1
    try:
        yield calls
    finally:
        recorders.remove(calls._count)
        native_counts.is_wanted[0] = bool(recorders)
        calls._stop()
        if log is not None:
            write_text(log, calls._as_log())
