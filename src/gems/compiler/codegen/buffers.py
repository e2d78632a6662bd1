"""Blocks in scratch memory: a thread's own arena on the heap, so that no block can overflow a stack."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..ir import Element, Layout, Shape, lane_axis
from .floats import register_type
from .memory import Memory
from .registers import Reg

CACHE_LINE = 64
_ROW_MAJOR = Layout()


def row_major(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def words_in(elements: Reg | int, group: int) -> Reg | int:
    """`elements / group`, rounded up."""
    return elements // group if isinstance(elements, int) else (elements + (group - 1)).binary("sdiv", group)


def rounded_up(extent: Reg | int, multiple: int) -> Reg | int:
    """A run-time extent, rounded up to a positive multiple. An int is a block's size, and stays."""
    if isinstance(extent, int):
        return extent
    return (extent.intrinsic("smax", 1) + (multiple - 1)).binary("udiv", multiple) * multiple


@dataclass(frozen=True)
class Buffer:
    memory: Memory
    base: Reg
    element: Element
    shape: Shape
    strides: tuple[int, ...]
    layout: Layout = _ROW_MAJOR  # With groups, only `in_words` can be read and written.

    @property
    def stored_type(self) -> str:
        return "i8" if self.element.bits == 1 else register_type(self.element)

    @property
    def bytes(self) -> int:
        return self.element.size * self.strides[0] * self.shape[0]

    def viewed(self, shape: Shape, strides: tuple[int, ...] | None = None, offset: int = 0) -> Buffer:
        base = self.base.advanced(offset * self.element.size)
        return replace(self, base=base, shape=shape, strides=strides or row_major(shape))

    def in_words(self, group: int, axis: int) -> Buffer:
        """The same memory, with each `group` neighbours along an axis taken as one integer."""
        if group == 1:
            return self
        shape, bits = list(self.shape), group * self.element.bits
        shape[axis] //= group
        word = Element(f"i{bits}", bits)
        return Buffer(
            self.memory, self.base, word, tuple(shape), row_major(tuple(shape)), Layout(self.layout.panel)
        )

    @property
    def panel(self) -> int:
        """The width of a panel; 0 if the whole block is one."""
        return self.layout.panel % self.shape[-1]

    def address(self, coordinates: Sequence[Reg]) -> Reg:
        assert self.layout.group == 1
        terms = list(zip(coordinates, self.strides, strict=True))
        if self.panel:
            row, column = coordinates[-2:]
            terms[-2:] = [
                (row, self.panel),
                (column & -self.panel, self.shape[-2]),
                (column & (self.panel - 1), 1),
            ]
        offset = self.base.code.integer(0)
        for coordinate, stride in terms:
            offset = offset + coordinate * (stride * self.element.size)
        return self.base.advanced(offset)

    def read(self, coordinates: Sequence[Reg], lanes: int = 0, axis: int | None = None) -> Reg:
        """`lanes` elements along `axis`, which by default is the block's lane axis."""
        value = self.memory.load_strided(self.address(coordinates), self._step(axis), self.stored_type, lanes)
        return value.cast("trunc", register_type(self.element))

    def load(self, address: Reg, lanes: int) -> Reg:
        """A vector of this buffer's element type, from any address."""
        return address.load(self.stored_type, lanes).cast("trunc", register_type(self.element))

    def gather(self, coordinates: Sequence[Reg]) -> Reg:
        everything, unused = self.base.code.constant("i1", 1), self.base.code.zero(self.stored_type)
        value = self.memory.gather(self.address(coordinates), everything, unused)
        return value.cast("trunc", register_type(self.element))

    def write(self, coordinates: Sequence[Reg], value: Reg, axis: int | None = None) -> None:
        value = value.cast("zext", self.stored_type)
        # A wide vector may straddle two panels.
        pieces = value.pieces(min(self.panel, self.memory.target.lanes)) if self.panel else [value]
        for k, piece in enumerate(pieces):
            address = self.address([*coordinates[:-1], coordinates[-1] + k * piece.lanes])
            self.memory.store_strided(address, self._step(axis), piece)

    def _step(self, axis: int | None) -> Reg:
        return self.base.code.integer(
            self.strides[lane_axis(self.shape) if axis is None else axis] * self.element.size
        )


class Arena:
    """Hands out scratch memory, and reuses what has been released to keep the footprint in cache."""

    def __init__(self, memory: Memory, base: Reg) -> None:
        self.memory, self.base = memory, base
        self.size = 0
        self._free: dict[int, list[Reg]] = defaultdict(list)

    def allocate(self, element: Element, shape: Shape, layout: Layout = _ROW_MAJOR) -> Buffer:
        size = _footprint(element, shape)
        if not self._free[size]:
            with self.base.code.within(self.base.code.entry):
                self._free[size].append(self.base.advanced(self.size))
            self.size += size
        return Buffer(self.memory, self._free[size].pop(), element, shape, row_major(shape), layout)

    def release(self, buffer: Buffer) -> None:
        self._free[_footprint(buffer.element, buffer.shape)].append(buffer.base)


def _footprint(element: Element, shape: Shape) -> int:
    size = max(CACHE_LINE, math.prod(shape) * element.size)
    # Buffers that start a multiple of 4 KiB apart would fight over the same cache sets. An odd
    # number of lines between them shifts each onto other sets.
    return size + 3 * CACHE_LINE if size >= 2048 else size
