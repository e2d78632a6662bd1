"""Writes an LLVM function as text: its branches, loops and variables.

llvmlite's own builder is not used: it knows little of vectors, and would take longer than LLVM.
Values that cross a branch go through `Slot`s, which LLVM turns back into registers.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .registers import Emitter, Reg, Section, type_of


class Slot:
    """A mutable variable."""

    def __init__(self, code: Emitter, element: str, lanes: int = 0) -> None:
        self.element, self.lanes = element, lanes
        self.address = code.stack(type_of(element, lanes))

    @classmethod
    def holding(cls, value: Reg) -> Slot:
        slot = cls(value.code, value.element, value.lanes)
        slot.set(value)
        return slot

    def get(self) -> Reg:
        return self.address.load(self.element, self.lanes)

    def set(self, value: Reg) -> None:
        self.address.store(value.splat(self.lanes))


class Builder(Emitter):
    def branch(self, condition: Reg) -> tuple[Section, Section]:
        """The two arms of an `if`."""
        yes, no, end = self._labels()
        arms: tuple[Section, Section] = ([], [])
        self.line(f"br {condition}, label %{yes}, label %{no}")
        self.current += [
            f"{yes}:",
            arms[0],
            f"br label %{end}",
            f"{no}:",
            arms[1],
            f"br label %{end}",
            f"{end}:",
        ]
        return arms

    @contextmanager
    def only_if(self, condition: Reg) -> Iterator[None]:
        with self.within(self.branch(condition)[0]):
            yield

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop; yields the label that `leave_unless` takes."""
        top, end, _ = self._labels()
        self.current += [f"br label %{top}", f"{top}:"]
        yield end
        self.current += [f"br label %{top}", f"{end}:"]

    def leave_unless(self, condition: Reg, end: str) -> None:
        onward = self._labels()[0]
        self.current += [f"br {condition}, label %{onward}, label %{end}", f"{onward}:"]

    @contextmanager
    def counting(self, start: Reg | int, stop: Reg | int, step: int = 1) -> Iterator[Reg]:
        """A loop that runs at least once, with `stop - start` a multiple of `step`."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start == step:
            yield self.integer(start)
            return
        counter = Slot.holding(self.integer(0).like(start))
        with self.forever() as end:
            index = counter.get()
            yield index
            counter.set(following := index.binary("add nsw", step))
            self.leave_unless(following < stop, end)

    def return_(self, status: int) -> None:
        self.current += [f"ret i32 {status}", f"{self._labels()[0]}:"]

    def _labels(self) -> tuple[str, str, str]:
        serial = next(self._serial)
        return f"a{serial}", f"b{serial}", f"c{serial}"

    def module(self, definition: str) -> str:
        return "\n".join([*self.globals.values(), f"{definition} {{", *_flatten(self.body), "}\n"])


def _flatten(section: Section) -> Iterator[str]:
    for item in section:
        if isinstance(item, str):
            yield item
        else:
            yield from _flatten(item)
