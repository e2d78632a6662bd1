"""Tile tables: how large a kernel's blocks are on a vendor's device. docs/vendors.md has the format."""

import tomllib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from . import tuned
from .backend import Backend

Facts = Mapping[str, int | str]
Tiles = dict[str, Any]

# Each takes the backend, the table's name, the facts and the tiles so far, and returns the tiles to use.
adjusters: list[Callable[[Backend, str, Facts, Tiles], Tiles]] = [tuned.adjust]


def look_up(backend: Backend, table: str, facts: Facts) -> Tiles:
    fitting = (row for row in _tables(backend).get(table, []) if _fits(row.get("when", {}), facts))
    if (row := next(fitting, None)) is None:
        raise LookupError(f"the vendor {backend.name} has no tiles for {table} with {dict(facts)}")
    tiles = {name: value for name, value in row.items() if name not in ("when", "only_on")}
    for adjust in adjusters:
        tiles = adjust(backend, table, facts, tiles)
    return tiles


def _fits(conditions: dict[str, Any], facts: Facts) -> bool:
    return all(
        wanted[0] <= facts[name] <= wanted[1] if isinstance(wanted, list) else facts[name] == wanted
        for name, wanted in conditions.items()
    )


@cache
def _tables(backend: Backend) -> dict[str, list[Tiles]]:
    features = {None, *backend.features()}
    tables: dict[str, list[Tiles]] = {}
    for folder in backend.tables:
        for path in sorted(folder.glob("tiles/*.toml")):
            for name, rows in tomllib.loads(path.read_text()).items():
                tables.setdefault(name, []).extend(row for row in rows if row.get("only_on") in features)
    return tables
