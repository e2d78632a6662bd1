"""Cuts a product's result into tiles."""

from ...meta.shapes import cdiv
from ...plan.launch import workers

# Loading one element of an operand costs about as much as this many multiply-adds.
_LOADING_COST = 12


def balanced_tile(
    batch: int, m: int, n: int, block_m: int, block_n: int, grain: tuple[int, int]
) -> tuple[int, int]:
    """The rows and columns of a block to use, on a device where the unused ones cost nothing.

    Tiles are equal multiples of `grain`, and as large as keeps all workers busy to the end.
    """
    count = workers()

    def sides(size: int, block: int, step: int) -> set[int]:
        fewest = cdiv(size, block)
        return {
            min(cdiv(cdiv(size, parts), step) * step, block) for parts in range(fewest, fewest + count + 1)
        }

    def duration(tile: tuple[int, int]) -> int:
        rows, columns = tile
        rounds = cdiv(batch * cdiv(m, rows) * cdiv(n, columns), count)
        return rounds * (rows * columns + _LOADING_COST * (rows + columns))

    tiles = (
        (rows, columns) for rows in sides(m, block_m, grain[0]) for columns in sides(n, block_n, grain[1])
    )
    return min(sorted(tiles), key=duration)
