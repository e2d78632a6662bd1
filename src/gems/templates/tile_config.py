"""A row of a tile table as named fields."""

from dataclasses import dataclass, fields
from typing import Any, Self

from ..plan.launch import tiles


@dataclass(frozen=True, kw_only=True)
class TileConfig:
    """A subclass has a field, with the table's spelling, for each entry that its planner reads."""

    launch_options: dict[str, Any]  # The other entries, such as `num_warps`, to be passed on to `launch`.

    @classmethod
    def look_up(cls, table: str, **facts: int | str) -> Self:
        row, names = tiles(table, **facts), {field.name for field in fields(cls)}
        return cls(
            **{name: value for name, value in row.items() if name in names},
            launch_options={name: value for name, value in row.items() if name not in names},
        )
