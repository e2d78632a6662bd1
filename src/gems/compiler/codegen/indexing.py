"""Positions in a block: one coordinate for each axis, of which one may be the lanes of a vector."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ..analysis.steps import operand_axis
from ..ir import Op, Shape
from .builder import Builder
from .registers import Reg

# None stands for the axis that the lanes run along, and 0 for the first position.
Coordinate = Reg | int | None
Index = tuple[Coordinate, ...]
LANES = None


def operand_index(view: Op, index: Index) -> Index:
    mapped: list[Coordinate] = [0] * len(view.operands[0].shape)
    for axis, coordinate in enumerate(index):
        if (source := operand_axis(view, axis)) is not None:
            mapped[source] = coordinate
    return tuple(mapped)


def with_coordinate(index: Sequence[Coordinate], axis: int, coordinate: Coordinate) -> Index:
    return (*index[:axis], coordinate, *index[axis + 1 :])


@contextmanager
def each_position(code: Builder, shape: Shape, skip: Sequence[int] = ()) -> Iterator[list[Reg]]:
    """Loops over the axes of `shape`; those in `skip` stay at zero."""
    with ExitStack() as loops:
        yield [
            code.integer(0) if axis in skip else loops.enter_context(code.counting(0, size))
            for axis, size in enumerate(shape)
        ]
