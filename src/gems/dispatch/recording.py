"""`gems.record()`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .entry import observers


@dataclass(eq=False)
class Calls:
    handled: Counter[str] = field(default_factory=Counter)  # By overload.
    fallbacks: Counter[tuple[str, str]] = field(default_factory=Counter)  # By overload and reason.


@dataclass(eq=False)
class _Recorder:
    calls: Calls

    def served(self, name: str) -> None:
        self.calls.handled[name] += 1

    def declined(self, name: str, reason: str) -> None:
        self.calls.fallbacks[name, reason] += 1


@contextmanager
def record() -> Iterator[Calls]:
    """Counts the calls that reach gems, from every thread: autograd runs on threads of its own."""
    recorder = _Recorder(Calls())
    observers.append(recorder)
    try:
        yield recorder.calls
    finally:
        observers.remove(recorder)
