"""Joins a graph's launches into native calls, and gives their temporaries places in one workspace."""

import itertools
import struct
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import torch

from ..backends.launching import PackedCall, Value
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
_FLOAT_FORMATS = {"fp32": "=f4x", "fp64": "=d"}

Phase = list[Launch]  # Launches that do not depend on each other.


@dataclass
class Batch:
    """What one native call runs."""

    phases: list[Phase] = field(default_factory=list)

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
        batch, reads, writes, result_bytes = Batch(), set[Buffer](), set[Buffer](), 0
        for step in self.builder.steps:
            if batch.phases and (
                not _is_packed(step) or (self.released and result_bytes > _BYTES_BETWEEN_FREES)
            ):
                yield batch
                batch, result_bytes = Batch(), 0
            if not _is_packed(step):
                yield step
                continue
            own_reads, own_writes = self.builder.reads_of(step), self.builder.writes_of(step)
            if not (batch.phases and own_reads.isdisjoint(writes) and own_writes.isdisjoint(reads)):
                batch.phases.append([])
                reads, writes = set(), set()
            batch.phases[-1].append(step)
            reads |= own_reads
            writes |= own_writes
            results = (self.builder.layouts[each] for each in own_writes if each in self.kept)
            result_bytes += sum(value_of(each.span_bytes) for each in results)
        if batch.phases:
            yield batch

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
        values: dict[
            Any, tuple[int, Value]
        ] = {}  # What differs from call to call: its place, and its source.
        patches: list[tuple[int, int]] = []
        words: list[int] = []
        for phase in batch.phases:
            for launch in phase:
                call: Any = launch.executable
                size = sizeof(batches.Entry) + (len(call.header) + len(call.values)) * WORD
                words += pack(
                    batches.Entry,
                    size=size,
                    waits=launch is phase[0],
                    function=call.function,
                    block=call.header,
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

    def _split(self, value: Value) -> tuple[int, Any, Value | None]:
        """The part of a word that all calls share; and a key and a value for the part that is added to it."""
        source = value.source
        if isinstance(source, Array):
            assert source.buffer
            base = self.workspace if source.buffer in self.offsets else source.buffer
            offset = self.offsets.get(source.buffer, 0) + source.offset * source.dtype.itemsize
            return offset, base, Value("*u8", Array(base, (), Strides(), torch.uint8))
        is_float = value.type in _FLOAT_FORMATS
        if isinstance(source, Deferred) or (is_float and type(source) is SymInt):
            return 0, (id(source), value.type), value
        return (
            struct.unpack("=q", struct.pack(_FLOAT_FORMATS[value.type], source))[0] if is_float else source,
            None,
            None,
        )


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
