"""Checks the `[[tables]]` of a TOML file that a user wrote, and says on which line one is wrong."""

import difflib
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from .userfiles import FileError, StrPath, read_lines

T = TypeVar("T")


def parse_tables(
    path: StrPath, document: Mapping[str, Any], key: str, parse: Callable[[dict[str, Any]], T]
) -> list[T]:
    """`parse` takes each `[[key]]`, and raises a ValueError for one that is wrong."""
    tables = document.get(key, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise FileError(path, f"start each {key} with the line [[{key}]]")
    items = []
    for position, table in enumerate(tables):
        try:
            items.append(parse(table))
        except ValueError as error:
            raise FileError(path, f"{key} {position + 1}: {error}", _line_of(path, key, position)) from None
    return items


def require_known(names: Iterable[str], choices: Collection[str], what: str) -> None:
    for name in names:
        if name not in choices:
            near = difflib.get_close_matches(name.lower(), list(choices), 1)
            hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(filter(None, choices))}"
            raise ValueError(f"unknown {what} {name!r}; {hint}")


def require_keys(path: StrPath, document: Mapping[str, Any], keys: Collection[str]) -> None:
    try:
        require_known(document, keys, "key")
    except ValueError as error:
        raise FileError(path, str(error)) from None


def _line_of(path: StrPath, key: str, position: int) -> int | None:
    lines = [number for number, line in read_lines(path) if line.replace(" ", "") == f"[[{key}]]"]
    return lines[position] if position < len(lines) else None
