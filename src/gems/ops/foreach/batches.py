"""One launch that maps a formula over many arrays.

The arrays' tiles are numbered in one sequence. The kernel's arguments are tuples with an entry for each
array, from which a program picks those of the array that its tile lies in.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Generic, NamedTuple, TypeVar

import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...language.blocks import apply_formula, read_operand, store
from ...meta.array import Array
from ...meta.shapes import cdiv, coalesce
from ...plan.launch import launch
from ...plan.number import Number
from ...templates.elementwise import allow_coinciding, elementwise
from ...templates.operands import Operands
from ...templates.tile_config import TileConfig

T = TypeVar("T")
Map = tuple[JITFunction, Array, Sequence[Any]]  # The arguments of `elementwise`.


@triton.jit
def pick(choices, index):
    chosen = choices[0]
    for k in tl.static_range(1, len(choices)):
        chosen = tl.where(index == k, choices[k], chosen)
    return chosen


@triton.jit
def locate(starts, BLOCK: tl.constexpr):
    """Which array this program works on, and where in it the tile begins."""
    position, index = tl.program_id(0) * BLOCK, 0
    for k in tl.static_range(1, len(starts)):
        index = tl.where(position >= starts[k], k, index)
    return index, position - pick(starts, index)


@triton.jit
def _read_picked(choices, strides, DTYPE: tl.constexpr, place, active):
    return read_operand(pick(choices, place[0]), strides, DTYPE, place[1:], active)


@triton.jit
def _map_batch(outputs, operands, strides, types, starts, sizes, FORMULA: tl.constexpr, BLOCK: tl.constexpr):
    index, start = locate(starts, BLOCK)
    column = start + tl.arange(0, BLOCK)
    active = column < pick(sizes, index)
    results = apply_formula(FORMULA, _read_picked, operands, strides, types, (index, column), active)
    store(pick(outputs, index) + column, results[0], active)


class _Flat(NamedTuple):
    formula: JITFunction
    out: Array
    given: Sequence[Any]
    values: list[Any]
    strides: list[Any]
    types: list[Any]
    kind: str | None  # Equal for maps that one kernel serves; None unless each array is one run of memory.


def compiled_in(value: Any) -> Any:
    """What a kernel is specialised for in an operand. Operands that agree in it can share a kernel."""
    if isinstance(value, Array):
        assert value.buffer
        return value.dtype, value.buffer.is_aligned and value.offset * value.dtype.itemsize % 16 == 0
    return (value.kind, value.dtype) if isinstance(value, Number) else value


@dataclass(frozen=True, kw_only=True)
class _BatchTiles(TileConfig):
    BLOCK: int = 1  # A table that batches nothing has none.
    ARRAYS: int  # In one launch.
    LARGEST: int  # An array of more elements gets a launch of its own.


@dataclass(frozen=True)
class Batch(Generic[T]):
    """Items whose arrays one launch covers."""

    items: list[T]
    sizes: list[int]
    tiles: _BatchTiles

    def each(self, value_of: Callable[[T], Any]) -> list[Any]:
        return self._padded(list(map(value_of, self.items)))

    @property
    def config(self) -> dict[str, Any]:
        """The named arguments for `launch`."""
        return {"BLOCK": self.tiles.BLOCK, **self.tiles.launch_options}

    @property
    def programs(self) -> int:
        return sum(cdiv(size, self.tiles.BLOCK) for size in self.sizes)

    @property
    def extents(self) -> tuple[list[int], list[int]]:
        """Where each array starts in the sequence of tiles, and its size; both in elements."""
        block = self.tiles.BLOCK
        starts = [0, *accumulate(cdiv(size, block) * block for size in self.sizes[:-1])]
        return self._padded(starts), self._padded(self.sizes)

    def _padded(self, values: list[Any]) -> list[Any]:
        """The last is repeated, so that batches of any length share a kernel."""
        return values + values[-1:] * (self.tiles.ARRAYS - len(values))


def batched(entries: Iterable[tuple[T, int, str | None]]) -> tuple[list[Batch[T]], list[T]]:
    """Each item comes with its size and its kind, if it has one. Also returns those that go alone."""
    tiles = _BatchTiles.look_up("foreach")
    length, largest = tiles.ARRAYS, tiles.LARGEST
    groups: dict[Any, list[tuple[T, int]]] = defaultdict(list)
    for position, (item, size, kind) in enumerate(entries):
        groups[(kind, size % 16 == 0) if kind and 0 < size <= largest else position].append((item, size))
    parts = [group[k : k + length] for group in groups.values() for k in range(0, len(group), length)]
    batches = [Batch([item for item, _ in part], [size for _, size in part], tiles) for part in parts]
    return [each for each in batches if each.items[1:]], [part[0][0] for part in parts if not part[1:]]


def map_all(maps: Iterable[Map]) -> None:
    batches, alone = batched((each, each.out.numel, each.kind) for each in map(_flattened, maps))
    for each in alone:
        elementwise(each.formula, each.out, *each.given)
    for batch in batches:
        first = batch.items[0]
        by_position = zip(*batch.each(lambda each: each.values), strict=True)
        operands = [own if dtype else own[0] for own, dtype in zip(by_position, first.types, strict=True)]
        launch(
            _map_batch, batch.programs, batch.each(lambda each: each.out), operands, first.strides,
            first.types, *batch.extents, first.formula, **batch.config,
        )  # fmt: skip


def _flattened(whole: Map) -> _Flat:
    formula, out, given = whole
    operands = Operands(given, out.shape)
    arrays = [array.permute(out.memory_order) for array in (out, *operands.walked.values())]
    _, strides = coalesce(arrays[0].shape, [array.strides for array in arrays])
    values, steps, types = operands.arguments([own or (1,) for own in strides[1:]])
    allow_coinciding(out, list(operands.walked.values()))
    is_flat = out.is_dense and all(own in ((), (0,), (1,)) for own in strides)
    kind = repr((id(formula), list(map(compiled_in, (out, *values))), steps, types)) if is_flat else None
    return _Flat(formula, out, given, values, steps, types, kind)
