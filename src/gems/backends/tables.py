"""What a vendor's tile tables and its default rules share: where they lie, `only_on` and `when`."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..meta.symbolic import minimum
from ..userfiles import FileError, check_version, read_toml
from .backend import Backend

_MAX_BYTES = 2**20

# By fact: a value, a range as a list of its two ends, or a tuple of texts of which any will do.
Conditions = dict[str, Any]


def documents(backend: Backend, *patterns: str, version: int) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each matching file of the vendor's folders, in order."""
    for folder in map(Path, backend.tables):
        if not folder.is_dir():
            raise FileError(folder, f"no such folder, but the vendor {backend.name} has it in `tables`")
        for pattern in patterns:
            yield from ((path, read_table_file(path, version)) for path in sorted(folder.glob(pattern)))


def read_table_file(path: Path, newest_version: int) -> dict[str, Any]:
    """Less its version."""
    document = read_toml(path, max_bytes=_MAX_BYTES)
    check_version({"version": document.pop("version", 1)}, path, newest_version)
    return document


def feature_in(row: dict[str, Any]) -> str | None:
    """The one that a device must have for the row to apply."""
    if not isinstance(feature := row.get("only_on", ""), str):
        raise ValueError('only_on must be one feature\'s name, such as "sm_90"')
    return feature.strip().lower() or None


def features_of(backend: Backend) -> set[str | None]:
    """What `feature_in` may give for a row that applies."""
    return {None, *map(str.lower, backend.features())}


def conditions_in(row: dict[str, Any]) -> Conditions:
    if not isinstance(when := row.get("when", {}), dict):
        raise ValueError("when must be a table, such as { m = [128, inf] }")
    return {name.lower(): _condition(name, wanted) for name, wanted in when.items()}


def _condition(fact: str, wanted: Any) -> Any:
    match wanted:
        case str():
            return wanted.strip().lower()
        case int():
            return wanted
        case [int() | float() as least, int() | float() as most] if least <= most:
            return wanted
        case [str(), *_] if all(isinstance(each, str) for each in wanted):
            return tuple(each.strip().lower() for each in wanted)
    raise ValueError(
        f"{fact} in `when` must be a whole number, a range such as [128, inf], text or a list of texts"
    )


def conditions_hold(conditions: Conditions, facts: Mapping[str, Any]) -> bool:
    """All ranges are settled by one comparison. So symbolic sizes that choose the same row share a plan."""
    ranges = {name: wanted for name, wanted in conditions.items() if isinstance(wanted, list)}
    for name, wanted in conditions.items():
        if name not in ranges and facts[name] not in (wanted if isinstance(wanted, tuple) else [wanted]):
            return False
    margins = [0]
    for name, (least, most) in ranges.items():
        margins += [facts[name] - math.ceil(least)] if least > -math.inf else []
        margins += [math.floor(most) - facts[name]] if most < math.inf else []
    return minimum(*margins) >= 0
