"""Cuts a product's result into tiles."""

from itertools import product, starmap
from typing import NamedTuple

from ...meta.shapes import cdiv
from ...meta.symbolic import distinct, minimum
from ...plan.launch import workers

# Loading one element of an operand costs about as much as this many multiply-adds.
_LOADING_COST = 12


class _Cut(NamedTuple):
    side: int
    tiles: int


def balanced_tile(
    batch: int, m: int, n: int, block_m: int, block_n: int, grain: tuple[int, int]
) -> tuple[int, int]:
    """The rows and columns of a block to use, on a device where the unused ones cost nothing.

    Tiles are equal multiples of `grain`, and as large as keeps all workers busy to the end.
    """
    count, radix = workers(), max(block_m, block_n) + 1

    # This has no branch on a size, so that one plan serves many sizes.
    def cuts(size: int, block: int, step: int) -> list[_Cut]:
        fewest = cdiv(size, block)
        sides = distinct(minimum(cdiv(cdiv(size, fewest + k), step) * step, block) for k in range(count + 1))
        return [_Cut(side, cdiv(size, side)) for side in sides]

    def score(rows: _Cut, columns: _Cut) -> int:
        """The duration, with the two sides as its last digits. So the smaller tile wins a tie."""
        rounds = cdiv(batch * rows.tiles * columns.tiles, count)
        duration = rounds * (rows.side * columns.side + _LOADING_COST * (rows.side + columns.side))
        return (duration * radix + rows.side) * radix + columns.side

    best = minimum(*starmap(score, product(cuts(m, block_m, grain[0]), cuts(n, block_n, grain[1]))))
    return best // radix % radix, best % radix
