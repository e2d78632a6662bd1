"""One launch that maps a formula over many arrays.

The arrays' tiles are numbered in one sequence. The kernel's arguments are tuples with an entry for each
array, from which a program picks those of the array that its tile lies in.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...kernel.array import Array
from ...kernel.blocks import apply_formula, read_operand, store
from ...kernel.elementwise import allow_coinciding, elementwise
from ...kernel.launch import launch, tiles
from ...kernel.number import Number
from ...kernel.operands import Operands
from ...kernel.shapes import cdiv, coalesce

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


@dataclass(frozen=True)
class _Flat:
    """A map in which every array is one run of memory, or one element."""

    whole: Map
    values: list[Any]
    strides: list[Any]
    types: list[Any]

    @property
    def out(self) -> Array:
        return self.whole[1]

    @property
    def kind(self) -> str:
        """Equal for maps that one compiled kernel serves."""
        values = list(map(compiled_in, (self.out, *self.values)))
        return repr((id(self.whole[0]), values, self.strides, self.types, self.out.numel % 16 == 0))


def compiled_in(value: Any) -> Any:
    if isinstance(value, Array):
        assert value.buffer
        return value.dtype, value.buffer.is_aligned and value.offset == 0
    return (value.kind, value.dtype) if isinstance(value, Number) else value


def padded(items: Sequence[Any], length: int) -> list[Any]:
    """Batches of one length share a kernel. A program picks the last of the entries that start alike."""
    return [*items, *[items[-1]] * (length - len(items))]


def starts_of(sizes: Iterable[int], block: int) -> list[int]:
    """Of each array in the sequence of tiles, counted in elements; and then the end."""
    return [0, *accumulate(cdiv(size, block) * block for size in sizes)]


def map_all(maps: Iterable[Map]) -> None:
    config = tiles("foreach")
    most, largest = config.pop("ARRAYS"), config.pop("LARGEST")
    kinds: dict[str, list[_Flat]] = defaultdict(list)
    for formula, out, operands in maps:
        if 0 < out.numel <= largest and (flat := _flattened((formula, out, operands))):
            kinds[flat.kind].append(flat)
        else:
            elementwise(formula, out, *operands)
    for alike in kinds.values():
        for first in range(0, len(alike), most):
            _launch_batch(alike[first : first + most], most, config)


def _flattened(whole: Map) -> _Flat | None:
    _, out, given = whole
    operands = Operands(given, out.shape)
    arrays = [array.permute(out.memory_order) for array in (out, *operands.walked.values())]
    _, strides = coalesce(arrays[0].shape, [array.strides for array in arrays])
    if not out.is_dense or any(own not in ((), (0,), (1,)) for own in strides):
        return None
    allow_coinciding(out, list(operands.walked.values()))
    return _Flat(whole, *operands.arguments([own or (1,) for own in strides[1:]]))


def _launch_batch(batch: list[_Flat], length: int, config: dict[str, Any]) -> None:
    first, full = batch[0], padded(batch, length)
    formula, out, given = first.whole
    if len(batch) == 1:
        elementwise(formula, out, *given)
        return
    operands = [
        value if dtype is None else [each.values[k] for each in full]
        for k, (value, dtype) in enumerate(zip(first.values, first.types, strict=True))
    ]
    *starts, end = starts_of((each.out.numel for each in batch), config["BLOCK"])
    launch(
        _map_batch, end // config["BLOCK"], [each.out for each in full], operands, first.strides, first.types,
        padded(starts, length), [each.out.numel for each in full], formula, **config,
    )  # fmt: skip
