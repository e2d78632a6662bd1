"""Tile tables: how large a kernel's blocks are on a vendor's device. docs/vendors.md has the format."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ..usertables import parse_tables
from . import tuned
from .backend import Backend, cache_per_device
from .tables import conditions_hold, conditions_in, documents, feature_in, features_of

VERSION = 1

Facts = Mapping[str, int | str]
Tiles = dict[str, Any]

# Each takes the backend, the table's name, the facts and the tiles so far, and returns the tiles to use.
adjusters: list[Callable[[Backend, str, Facts, Tiles], Tiles]] = [tuned.adjust]


class _Row(NamedTuple):
    only_on: str | None
    when: dict[str, Any]
    tiles: Tiles


def look_up(backend: Backend, table: str, facts: Facts) -> Tiles:
    try:
        row = next(
            (row for row in tables_of(backend).get(table, []) if conditions_hold(row.when, facts)), None
        )
    except (KeyError, TypeError):
        raise LookupError(
            f"a `when` in the table {table} of the vendor {backend.name} does not suit {dict(facts)}"
        ) from None
    if row is None:
        raise LookupError(f"the vendor {backend.name} has no tiles for {table} with {dict(facts)}")
    _check_tuning_table(backend, tuned.path())
    tiles = dict(row.tiles)
    for adjust in adjusters:
        tiles = adjust(backend, table, facts, tiles)
    return tiles


@cache_per_device
def tables_of(backend: Backend) -> dict[str, list[_Row]]:
    features = features_of(backend)
    tables: dict[str, list[_Row]] = {}
    for path, document in documents(backend, "tiles/*.toml", version=VERSION):
        for name in document:
            rows = parse_tables(path, document, name, _row)
            tables.setdefault(name.lower(), []).extend(row for row in rows if row.only_on in features)
    return tables


@cache
def _check_tuning_table(backend: Backend, file: Path) -> None:
    tuned.warn_of_unknown_tables(file, backend, tables_of(backend))


def _row(table: dict[str, Any]) -> _Row:
    tiles = {name: value for name, value in table.items() if name not in ("when", "only_on")}
    for name, value in tiles.items():
        if name.lower() in ("when", "only_on"):
            raise ValueError(f"write {name} in lower case")
        if name == "version":
            raise ValueError("version belongs above the first table")
        if isinstance(value, str) and not value.strip():
            raise ValueError(f"{name} is empty; give it a value, or leave it out")
        if isinstance(value, str) and value.strip().isdigit():
            raise ValueError(f"write the number in {name} without quotes")
        if not (isinstance(value, str) or all(map(_is_size, value if isinstance(value, list) else [value]))):
            raise ValueError(f"{name} must be a whole number from 0 up, a list of them, true, false or text")
    return _Row(feature_in(table), conditions_in(table), tiles)


def _is_size(value: Any) -> bool:
    return isinstance(value, int) and value >= 0
