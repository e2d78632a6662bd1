"""Joins a graph's launches into native calls, and gives their temporaries places in one workspace."""

import itertools
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import torch

from ..backends.launching import FLOAT_FORMATS, PackedCall, Value, word_of
from ..meta.array import ArgumentRef, Array, Buffer, Strides
from ..meta.shapes import cdiv
from ..meta.symbolic import SymInt, maximum, value_of
from ..plan.memory import buffers_of, with_frees
from ..plan.steps import Allocate, Launch, Step, TorchCall
from ..plan.values import Deferred
from ..runtime import batches
from ..runtime.native import WORD, pack, sizeof
from .builder import GraphBuilder

WORKSPACE = ArgumentRef(1)  # A plan takes a list of the graph's inputs, and this.

_CACHE_LINE = 64
_MOST_WASTE = 4  # A temporary does not take a place that is this many times too large or too small.
# A backward pass returns to Python after about so many bytes of results, to free the activations it has used.
_BYTES_BETWEEN_FREES = 32 << 20

Phase = list[Launch]  # Launches that do not depend on each other.


@dataclass
class Batch:
    """What one native call runs."""

    phases: list[Phase]

    @property
    def launches(self) -> list[Launch]:
        return [each for phase in self.phases for each in phase]


class Schedule:
    """`kept` are the graph's results. The `released` arguments are dropped after their last use."""

    def __init__(self, builder: GraphBuilder, kept: Collection[Buffer], released: Collection[Buffer]) -> None:
        self.builder, self.kept, self.released = builder, kept, released
        # What Python sees gets a tensor of its own: torch may keep it, or return a view of it.
        unpacked = [each for each in builder.steps if not _is_packed(each)]
        self.tensors = {*kept, *(buffer for step in unpacked for buffer in buffers_of(step))}
        self.parts = list(self._in_batches())
        self.offsets, self.workspace_bytes = self._place_temporaries()
        self.workspace = Buffer(WORKSPACE)

    def _in_workspace(self, buffer: Buffer) -> bool:
        return buffer.is_temporary and buffer not in self.tensors

    def _in_batches(self) -> Iterator[Batch | Step]:
        for is_packed, steps in itertools.groupby(self.builder.steps, _is_packed):
            if is_packed:
                yield from (Batch(self._in_phases(launches)) for launches in self._between_frees(steps))
            else:
                yield from steps

    def _between_frees(self, launches: Iterable[Launch]) -> Iterator[list[Launch]]:
        part: list[Launch] = []
        result_bytes = 0
        for launch in launches:
            if self.released and result_bytes > _BYTES_BETWEEN_FREES:
                yield part
                part, result_bytes = [], 0
            part.append(launch)
            results = (self.builder.layouts[each] for each in launch.writes if each in self.kept)
            result_bytes += sum(value_of(each.span_bytes) for each in results)
        yield part

    def _in_phases(self, launches: Iterable[Launch]) -> list[Phase]:
        """A launch that overwrites an input waits for all before it, whose assertions may yet fail."""
        phases: list[Phase] = []
        reads, writes = set[Buffer](), set[Buffer]()
        for launch in launches:
            own_reads, own_writes = self.builder.reads_of(launch), self.builder.writes_of(launch)
            must_wait = own_reads & writes or own_writes & reads or own_writes & self.builder.written
            if must_wait or not phases:
                phases.append([])
                reads, writes = set(), set()
            phases[-1].append(launch)
            reads |= own_reads
            writes |= own_writes
        return phases

    def _place_temporaries(self) -> tuple[dict[Buffer, int], int]:
        """A temporary takes a free place of about its size; a place is as large as its largest user.

        The sizes of the call at hand decide who shares a place, so the outcome is valid for any others.
        """
        phases = [phase for part in self.parts if isinstance(part, Batch) for phase in part.phases]
        used = [[x for step in phase for x in buffers_of(step) if self._in_workspace(x)] for phase in phases]
        last_use = {buffer: number for number, buffers in enumerate(used) for buffer in buffers}
        sizes: list[int] = []
        places: dict[Buffer, int] = {}
        free: list[int] = []  # The one that was freed last comes first, since it is still in the cache.
        for number, buffers in enumerate(used):
            for buffer in (each for each in buffers if each not in places):
                size = cdiv(self.builder.layouts[buffer].span_bytes, _CACHE_LINE) * _CACHE_LINE
                if (place := _nearest_in_size(free, sizes, size)) is not None:
                    free.remove(place)
                    sizes[place] = sizes[place] if sizes[place] is size else maximum(sizes[place], size)
                else:
                    place = len(sizes)
                    sizes.append(size)
                places[buffer] = place
            free[:0] = [places[each] for each in dict.fromkeys(buffers) if last_use[each] == number]
        starts = list(itertools.accumulate(sizes, initial=0))
        return {buffer: starts[place] for buffer, place in places.items()}, starts[-1]

    def steps(self) -> list[Step]:
        steps: list[Step] = []
        made = {each for part in self.parts if isinstance(part, TorchCall) for each in part.results}
        present = {*made}

        def allocate(buffers: Collection[Buffer]) -> None:
            for buffer in buffers:
                if buffer.is_temporary and buffer not in present:
                    present.add(buffer)
                    steps.append(Allocate(buffer))

        for part in self.parts:
            step = self._joined(part) if isinstance(part, Batch) else part
            allocate(list(buffers_of(step)))
            steps.append(step)
        allocate(self.kept)
        return with_frees(steps, self.kept, [*made, *self.released])

    def _joined(self, batch: Batch) -> Launch:
        values: dict[Hashable, tuple[int, Value]] = {}  # What differs from call to call, and its place.
        patches: list[tuple[int, int]] = []
        words: list[int] = []
        for phase in batch.phases:
            for launch in phase:
                call: Any = launch.executable
                size = sizeof(batches.Entry) + (len(call.header) + len(call.values)) * WORD
                waits = launch is phase[0]
                words += pack(
                    batches.Entry, size=size, waits=waits, function=call.function, block=call.header
                )
                for value in call.values:
                    word, key, added = self._split(value)
                    if added:
                        patches.append((len(words), values.setdefault(key, (len(values), added))[0]))
                    words.append(word)
        launches = batch.launches
        start = (sizeof(batches.Batch) + len(patches) * sizeof(batches.Patch)) // WORD
        header = pack(
            batches.Batch, entry_count=len(launches), patch_count=len(patches),
            first_value=start + len(words), is_on_cpu=self.builder.backend.is_cpu,
            patches=[each for word, value in patches for each in (start + word, value)],
        )  # fmt: skip
        failures = [each.executable.fail for each in launches]  # type: ignore[union-attr]
        call = PackedCall(
            batches.address(), header + words, [each for _, each in values.values()], partial(_fail, failures)
        )
        reads = dict.fromkeys(x for each in launches for x in self.builder.reads_of(each))
        return Launch("batch", call, [each for each in reads if not self._in_workspace(each)], [])

    def _split(self, value: Value) -> tuple[int, Hashable, Value | None]:
        """The part of a word that all calls share; and a key and a value for the part that is added to it."""
        source = value.source
        if isinstance(source, Array):
            assert source.buffer
            base = self.workspace if source.buffer in self.offsets else source.buffer
            offset = self.offsets.get(source.buffer, 0) + source.offset * source.dtype.itemsize
            return offset, base, Value("*u8", Array(base, (), Strides(), torch.uint8))
        if isinstance(source, Deferred) or (value.type in FLOAT_FORMATS and type(source) is SymInt):
            return 0, (id(source), value.type), value
        return word_of(value), None, None


def _nearest_in_size(free: list[int], sizes: list[int], size: int) -> int | None:
    """Of the free places. One that is large enough goes before one that would have to grow."""
    wanted, rooms = value_of(size), {place: value_of(sizes[place]) for place in free}
    near = [k for k, room in rooms.items() if max(room, wanted) <= _MOST_WASTE * min(room, wanted)]
    return min(near, key=lambda k: (rooms[k] < wanted, abs(rooms[k] - wanted)), default=None)


def _is_packed(step: Step) -> bool:
    return isinstance(step, Launch) and isinstance(step.executable, PackedCall)


def _fail(failures: Sequence[Any], status: int) -> NoReturn:
    own_status, place = divmod(status, len(failures))
    failures[place](own_status)
    raise AssertionError("unreachable")
