"""`gems.record()`."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MOST_OUTCOMES = 1 << 16


class Outcome(NamedTuple):
    overload: str
    reason: str | None  # Why the call was declined, if it was.


class NativeCounts:
    """What native entries count in, since they run no Python. They count only while someone records."""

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


recorders: list[Callable[..., Any]] = []  # What the Python entries and graphs tell each outcome to.


@contextmanager
def record() -> Iterator[Calls]:
    """Counts the calls that reach gems, from every thread: autograd runs on threads of its own."""
    calls = Calls()
    recorders.append(calls._count)
    native_counts.is_wanted[0] = 1
    try:
        yield calls
    finally:
        recorders.remove(calls._count)
        native_counts.is_wanted[0] = bool(recorders)
        calls._stop()
