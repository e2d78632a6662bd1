"""A row of a tile table as named fields."""

from dataclasses import dataclass, fields
from typing import Any, Self

from ..meta.shapes import fit
from ..plan.launch import Tiles, tiles


@dataclass(frozen=True, kw_only=True)
class TileConfig:
    """A subclass has a field, with the table's spelling, for each entry that its planner reads."""

    launch_options: dict[str, Any]  # The other entries, such as `num_warps`, to be passed on to `launch`.

    @classmethod
    def look_up(cls, table: str, **facts: int | str) -> Self:
        return cls.of(tiles(table, **facts))

    @classmethod
    def of(cls, row: Tiles) -> Self:
        names = {field.name for field in fields(cls)}
        return cls(
            **{name: value for name, value in row.items() if name in names},
            launch_options={name: value for name, value in row.items() if name not in names},
        )


@dataclass(frozen=True, kw_only=True)
class RowTiles(TileConfig):
    """Tiles that are as wide as a row, within limits, and have as many rows as fill `BLOCK` elements."""

    MIN_COLUMNS: int
    MAX_COLUMNS: int
    BLOCK: int = 1

    def columns(self, row_length: int) -> int:
        return fit(row_length, self.MIN_COLUMNS, self.MAX_COLUMNS)

    def shape(self, row_length: int) -> tuple[int, int]:
        columns = self.columns(row_length)
        return max(self.BLOCK // columns, 1), columns
