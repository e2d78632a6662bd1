"""The user's tuning table: tiles that `gems tune` found, for one device and one bucket of shapes each.

An entry names the tiles that it replaces, and applies only while the shipped table still gives those.
So an upgrade that changes a kernel's tiles retires the entries for it.
"""

import os
import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ..userfiles import FileError, locked_folder, read_document, write_document
from ..usertables import require_known
from .backend import Backend, cache_per_device

FORMAT, VERSION = "gems-tuning", 1
LARGEST_VALUE = 2**20

Bucket = dict[str, int | str]


@dataclass(frozen=True)
class Entry:
    device: str
    table: str
    bucket: Bucket
    replaces: dict[str, Any]
    tiles: dict[str, int]  # only those that differ
    comment: str = ""

    @property
    def key(self) -> tuple[Any, ...]:
        return _key(self.device, self.table, self.bucket, self.replaces)


def configuration_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "gems")


def path() -> Path:
    return _path(
        os.environ.get("GEMS_TUNING_TABLE"), os.environ.get("XDG_CONFIG_HOME"), os.environ.get("HOME")
    )


@cache
def _path(chosen: str | None, configuration: str | None, home: str | None) -> Path:
    """Cached by all that it depends on, since every plan asks."""
    return Path(chosen or configuration_folder() / "tuning.json")


def bucket_of(facts: Mapping[str, int | str]) -> Bucket:
    """Each size rounded up to a power of two. Dtypes of one size share a bucket."""
    return {
        name: 1 << (value - 1).bit_length() if isinstance(value, int) and value > 1 else value
        for name, value in facts.items()
        if name != "dtype" or "itemsize" not in facts
    }


def adjust(
    backend: Backend, table: str, facts: Mapping[str, int | str], tiles: dict[str, Any]
) -> dict[str, Any]:
    """Returns `tiles` itself if no entry applies."""
    entries = _entries_in_use(path())
    entry = entries and entries.get(_key(device_name(backend), table, bucket_of(facts), tiles))
    return tiles | entry.tiles if entry else tiles


def warn_of_unknown_tables(file: Path, backend: Backend, known: Collection[str]) -> None:
    """No error, since an upgrade may have dropped a table. That of a user's kernel is named `file:kernel`."""
    entries = _entries_in_use(file).values()
    tables = {_plain(each.table) for each in entries if _plain(each.device) == _plain(device_name(backend))}
    for table in sorted(name for name in tables if ":" not in name):
        try:
            require_known([table], known, "table")
        except ValueError as error:
            warnings.warn(f"gems ignores an entry of {file}: {error}", stacklevel=2)


@cache_per_device
def device_name(backend: Backend) -> str:
    if not backend.is_cpu:
        module = torch.get_device_module(backend.device_type)
        return str(module.get_device_name()) if hasattr(module, "get_device_name") else backend.name
    from ..runtime.llvm import host_target

    cpuinfo, target = Path("/proc/cpuinfo"), host_target()
    model = re.search(r"^model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "", re.MULTILINE)
    return ", ".join([*([model[1].strip()] if model else []), target.cpu, target.instruction_set])


def read(file: Path) -> list[Entry]:
    if not os.path.exists(file):
        return []
    rows = read_document(file, FORMAT, VERSION).get("entries")
    if not isinstance(rows, list):
        raise FileError(file, '"entries" must be a list')
    for number, row in enumerate(rows, 1):
        if fault := _fault_in(row):
            raise FileError(file, f"entry {number}: {fault}")
    return [Entry(**row) for row in rows]


def store(entries: Iterable[Entry]) -> None:
    """Adds to the table. A table that cannot be read is left as it is, and raises."""
    file = path()
    with locked_folder(file):
        merged = {entry.key: entry for entry in (*read(file), *entries)}
        write_document(file, FORMAT, VERSION, {"entries": [asdict(entry) for entry in merged.values()]})
    _entries_in_use.cache_clear()


def is_allowed(name: str, value: Any, shipped: int) -> bool:
    """Halving and doubling keep whatever a tile is aligned to; only the count of stages is free."""
    if type(value) is not int or not 1 <= value <= LARGEST_VALUE:
        return False
    return name == "num_stages" or value // (value & -value) == shipped // (shipped & -shipped)


def is_tunable(value: Any) -> bool:
    return type(value) is int and value > 0


@cache
def _entries_in_use(file: Path) -> dict[tuple[Any, ...], Entry]:
    try:
        return {entry.key: entry for entry in read(file)}
    except FileError as error:
        warnings.warn(f"gems ignores its tuning table: {error}", stacklevel=2)
        return {}


def _key(device: str, table: str, bucket: Bucket, replaces: dict[str, Any]) -> tuple[Any, ...]:
    facts = frozenset((_plain(name), _plain(value)) for name, value in bucket.items())
    return _plain(device), _plain(table), facts, repr(sorted(replaces.items()))


def _plain(value: int | str) -> str:
    return " ".join(str(value).casefold().split())


def _fault_in(row: Any) -> str | None:
    kinds = {"device": str, "table": str, "bucket": dict, "replaces": dict, "tiles": dict, "comment": str}
    if not isinstance(row, dict):
        return "expected an object"
    if unknown := row.keys() - kinds.keys():
        return f"unknown key {min(unknown)!r}; the keys are {', '.join(kinds)}"
    for name, kind in kinds.items():
        if not isinstance(({"comment": ""} | row).get(name), kind):
            return f'"{name}" must be {"text" if kind is str else "an object"}'
    for name, value in row["bucket"].items():
        if not isinstance(value, int | str) or bucket_of({name: value})[name] != value:
            return f"{name!r} in the bucket must be text or a power of two, not {value!r}"
    for name, value in row["tiles"].items():
        if not is_tunable(shipped := row["replaces"].get(name)):
            return f'{name!r} is not one of the numbers in "replaces"'
        if not is_allowed(name, value, shipped):
            return f"{name} must be {shipped} halved or doubled, from 1 to {LARGEST_VALUE}, not {value!r}"
    return None
