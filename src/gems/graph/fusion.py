"""Fuses the kernels that a graph's builder has held back. It sees arrays and formulas, and knows no op.

First each pointwise kernel is *inlined* into what reads its result, if that computes nothing twice. Then
each one that is left is *merged* into a kernel that makes one of its operands: as a product's epilogue, after
a reduction, or beside other pointwise work. A result that nobody reads any longer is not stored.

Values are rounded wherever they would have been stored, so fusion changes no result.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..meta.array import Array, Buffer
from ..meta.dtypes import FLOATS
from ..meta.shapes import Shape
from ..templates.copying import identity
from .builder import GraphBuilder, Work
from .kernels import Kernel, Statistic, Store
from .layouts import walk_alike
from .reindexing import is_dense, reindexed
from .terms import Call, Given, Operand, Reloaded, Term, arrays_of, substituted, view_key, walk

# Beyond these, a kernel takes long to compile and runs out of registers.
_MOST_TERMS, _MOST_ARRAYS = 120, 16


class _Source(NamedTuple):
    """The one kernel that makes a temporary."""

    place: int
    kernel: Kernel
    array: Array


class _Refused(Exception):
    """These two kernels cannot be fused."""


def fuse(builder: GraphBuilder, kept: Collection[Buffer]) -> list[Work]:
    """`kept` are the graph's results."""
    fusion = _Fusion(builder, kept)
    for place in reversed(range(len(fusion.work))):
        fusion.drop_dead_stores(place)
    for rewrite in (fusion.inline_into, fusion.merge_upwards):
        for place, work in enumerate(fusion.work):
            if isinstance(work, Kernel):
                rewrite(place)
    return [each for each in fusion.work if each is not None]


class _Fusion:
    def __init__(self, builder: GraphBuilder, kept: Collection[Buffer]) -> None:
        self.builder, self.kept = builder, kept
        self.work: list[Any] = [None] * len(builder.steps)  # None where a kernel is gone.
        self.reads: list[set[Buffer]] = [set() for _ in builder.steps]
        self.writes: list[set[Buffer]] = [set() for _ in builder.steps]
        self.readers: dict[Buffer, set[int]] = defaultdict(set)
        self.writers: dict[Buffer, set[int]] = defaultdict(set)
        for place, work in enumerate(builder.steps):
            self._put(place, work)

    def _put(self, place: int, work: Work | None) -> None:
        self.work[place] = work
        for own, users, accesses_of in (
            (self.reads, self.readers, self.builder.reads_of),
            (self.writes, self.writers, self.builder.writes_of),
        ):
            for buffer in own[place]:
                users[buffer].remove(place)
            own[place] = accesses_of(work) if work else set()
            for buffer in own[place]:
                users[buffer].add(place)

    def drop_dead_stores(self, place: int) -> None:
        kernel = self.work[place]
        if not isinstance(kernel, Kernel):
            return
        dead = {each for each in self.writes[place] if each.is_temporary and not self.readers[each]}
        if not (dead := dead.difference(self.kept)):
            return
        reducing = kernel.reducing and kernel.reducing._replace(
            statistics=[
                Statistic(term, None if saved and saved.buffer in dead else saved)
                for term, saved in kernel.reducing.statistics
            ]
        )
        stores = [each for each in kernel.stores if each.array.buffer not in dead]
        kernel = replace(kernel, stores=stores, reducing=reducing, unfused=None)
        self._put(place, kernel if kernel.outputs else None)

    def _sources(self, place: int) -> list[_Source]:
        """Of a kernel's operands, the latest first."""
        sources = []
        for buffer in dict.fromkeys(array.buffer for array in arrays_of(self.work[place].terms)):
            if buffer and buffer.is_temporary and len(self.writers[buffer]) == 1:
                (writer,) = self.writers[buffer]
                kernel = self.work[writer]
                outputs = (
                    [x for x in kernel.outputs if x.buffer is buffer] if isinstance(kernel, Kernel) else []
                )
                if writer < place and len(outputs) == 1 and self._is_whole(outputs[0]):
                    sources.append(_Source(writer, kernel, outputs[0]))
        return sorted(sources, key=lambda source: -source.place)

    def _is_whole(self, array: Array) -> bool:
        assert array.buffer
        return array.numel == self.builder.layouts[array.buffer].span and is_dense(array)

    def _can_move(self, place: int, to: int, *, only_reads: bool = False) -> bool:
        """Whether the steps in between leave alone what the one at `place` reads and writes."""
        low, high = sorted((place, to))
        others = [self.writers[each] for each in self.reads[place]]
        if not only_reads:
            others += [users[each] for each in self.writes[place] for users in (self.readers, self.writers)]
        return not any(low < other < high for places in others for other in places)

    def _is_sound(self, kernel: Kernel) -> bool:
        """Kernels assume that they read nothing that they write, unless it is the very element."""
        arrays, written = arrays_of(kernel.terms), set(kernel.writes)
        if len(walk(kernel.terms)) > _MOST_TERMS or len({*map(view_key, arrays)}) > _MOST_ARRAYS:
            return False
        if kernel.reducing and not any(each.buffer for each in arrays_of(kernel.reducing.inputs)):
            return False
        if written.isdisjoint(self.builder.reads_of(kernel)):
            return True
        out, *others = kernel.outputs
        return (kernel.is_pointwise and not others) and all(
            _coincide(each, out) if each.buffer in written else each.buffer not in self.builder.bases
            for each in arrays
        )

    def inline_into(self, place: int) -> None:
        for source in self._sources(place):
            if source.kernel.is_pointwise and self._can_move(source.place, place, only_reads=True):
                assert source.array.buffer
                is_last_use = (
                    self.readers[source.array.buffer] == {place} and source.array.buffer not in self.kept
                )
                is_sole_use = is_last_use and len(source.kernel.stores) == 1
                try:
                    fused = _inlined(source, self.work[place], is_sole_use)
                except _Refused:
                    continue
                if self._is_sound(fused) and self.writes[source.place].isdisjoint(self.reads[source.place]):
                    self._put(place, fused)
                    self.drop_dead_stores(source.place)

    def merge_upwards(self, place: int) -> None:
        kernel = self.work[place]
        # Inputs are overwritten last of all: until then torch can take over if an assertion fails.
        if not kernel.is_pointwise or not self.writes[place].isdisjoint(self.builder.written):
            return
        for source in self._sources(place):
            can_rise = self._can_move(place, source.place)
            if not (can_rise or self._can_move(source.place, place)):
                continue
            try:
                fused = _merged(source, kernel)
            except _Refused:
                continue
            if self._is_sound(fused):
                self._put(place, None)
                self._put(source.place, None)
                self._put(new_place := source.place if can_rise else place, fused)
                self.drop_dead_stores(new_place)
                return


def _check(condition: object) -> None:
    if not condition:
        raise _Refused


def _coincide(first: Array, second: Array) -> bool:
    is_alike = (first.shape, first.offset, first.dtype.itemsize) == (
        second.shape,
        second.offset,
        second.dtype.itemsize,
    )
    return is_alike and walk_alike(first.shape, first.strides, second.strides)


def _carried(array: Array, dense: Array, view: Array) -> Array:
    if not (result := reindexed(array, dense, view)):
        raise _Refused
    return result


def _carried_operand(operand: Operand, dense: Array, view: Array) -> Operand:
    is_array = isinstance(operand.value, Array)
    return Operand(_carried(operand.value, dense, view), operand.dtype) if is_array else operand


def _reloaded(term: Term, stored: Array, operand: Operand) -> Term:
    assert operand.dtype
    return Reloaded(term, stored.dtype, operand.value.dtype, operand.dtype)


def _reads(operand: Operand, array: Array) -> bool:
    return isinstance(operand.value, Array) and operand.value.buffer is array.buffer


def _term_for(kernel: Kernel, array: Array) -> Term:
    return next(each.term for each in kernel.stores if each.array is array)


def _is_streamed(array: Array, model: Array) -> bool:
    """Whether a loop in the order of `model` walks it contiguously, or stands still."""
    inner = [dim for dim in model.memory_order if model.shape[dim] != 1][-1:]
    return all(abs(array.strides[dim]) <= 1 for dim in inner)


def _inlined(source: _Source, reader: Kernel, is_sole_use: bool) -> Kernel:
    term = _term_for(source.kernel, source.array)
    only_converts = all(each.formula is identity for each in walk([term]) if isinstance(each, Call))
    is_free = only_converts and all(_is_streamed(each, source.array) for each in arrays_of([term]))
    _check(is_free or is_sole_use)
    by_view: dict[Hashable, Term] = {}

    def replacement(operand: Operand) -> Term:
        if not _reads(operand, source.array):
            return operand
        view = operand.value
        if view_key(view) not in by_view:
            _check(is_free or not view.may_overlap_itself)
            (by_view[view_key(view)],) = substituted(
                [term], lambda x: _carried_operand(x, source.array, view)
            )
        return _reloaded(by_view[view_key(view)], source.array, operand)

    fused = reader.with_terms(substituted(reader.terms, replacement))
    fused.ops = [*source.kernel.ops, *reader.ops]
    return fused


def _merged(source: _Source, reader: Kernel) -> Kernel:
    view, *others = (each for each in arrays_of(reader.terms) if each.buffer is source.array.buffer)
    _check(all(_coincide(view, each) for each in others))
    kernel = replace(source.kernel, unfused=None, ops=[*source.kernel.ops, *reader.ops])
    if any(each.array is source.array for each in kernel.stores):
        stores = _carried_stores(reader, view, source.array, _term_for(kernel, source.array))
        return replace(kernel, stores=[*kernel.stores, *stores])
    if view.may_overlap_itself:
        return _after_reduction(kernel, source.array, reader, view)
    return _with_statistics(kernel, source.array, reader, view)


def _carried_stores(reader: Kernel, view: Array, array: Array, term: Term) -> list[Store]:
    """The reader's stores in the shape of `array`, which is `term`, and which the reader sees as `view`."""
    _check(view.numel == array.numel and is_dense(view))

    def replacement(operand: Operand) -> Term:
        return (
            _reloaded(term, array, operand)
            if _reads(operand, array)
            else _carried_operand(operand, view, array)
        )

    terms = substituted(reader.terms, replacement)
    outputs = [_carried(each, view, array) for each in reader.outputs]
    carried = [each for each in arrays_of(reader.terms) if each.buffer is not array.buffer]
    _check(all(_is_streamed(each, view) for each in (*carried, *reader.outputs)))
    return list(map(Store, outputs, terms))


def _statistic_index(kernel: Kernel, saved: Array) -> int:
    assert kernel.reducing
    return next(k for k, each in enumerate(kernel.reducing.statistics) if each.saved is saved)


def _holds_statistics(kernel: Kernel, arrays: Sequence[Array]) -> bool:
    """Where `normalize` splits long rows, it keeps all statistics in the dtype of the totals."""
    assert kernel.reducing
    total = kernel.reducing.reduction.dtypes[-1]
    return total in FLOATS and all(
        each.dtype in FLOATS and each.dtype.itemsize <= total.itemsize for each in arrays
    )


def _with_statistics(kernel: Kernel, saved: Array, reader: Kernel, view: Array) -> Kernel:
    """The reader works on a reduction's results and on numbers, as `rsqrt(mean + eps)` does."""
    assert kernel.reducing
    statistics = kernel.reducing.statistics
    _check(all(each.buffer is saved.buffer for each in arrays_of(reader.terms)))
    _check(not kernel.stores or _holds_statistics(kernel, reader.outputs))
    stores = _carried_stores(reader, view, saved, statistics[_statistic_index(kernel, saved)].term)
    terms = substituted([each.term for each in stores], _as_parameter)
    added = map(Statistic, terms, (each.array for each in stores))
    return replace(kernel, reducing=kernel.reducing._replace(statistics=[*statistics, *added]))


def _as_parameter(operand: Operand) -> Term:
    """A reduction passes its parameters on as they are, where it would convert an operand."""
    if not operand.dtype:
        return operand
    return Reloaded(Operand(operand.value), operand.dtype, operand.dtype, operand.dtype)


def _after_reduction(kernel: Kernel, saved: Array, reader: Kernel, view: Array) -> Kernel:
    """The reader maps the reduced rows with their statistics, as a norm does."""
    assert kernel.reducing
    dims, shape = kernel.reducing.dims, kernel.shape
    _check(reader.shape == shape and _coincide(view, saved.expand(shape)) and _are_last(dims, shape))
    _check(_holds_statistics(kernel, [each.saved for each in kernel.reducing.statistics if each.saved]))
    places = {
        each.saved.buffer: (k, each.saved) for k, each in enumerate(kernel.reducing.statistics) if each.saved
    }

    def replacement(operand: Operand) -> Term:
        if not (isinstance(operand.value, Array) and operand.value.buffer in places):
            return operand
        index, statistic = places[operand.value.buffer]
        _check(_coincide(operand.value, statistic.expand(shape)))
        return _reloaded(Given(index), statistic, operand)

    stores = list(map(Store, reader.outputs, substituted(reader.terms, replacement)))
    _check(all(each.array.strides[-1] == 1 for each in stores))
    return replace(kernel, stores=[*kernel.stores, *stores])


def _are_last(dims: Sequence[int], shape: Shape) -> bool:
    return sorted(dims) == list(range(len(shape) - len(dims), len(shape)))
