"""What a vendor's tile tables and its `defaults.toml` share: where they lie, a version, and `only_on`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..userfiles import FileError, check_version, read_toml
from .backend import Backend

VERSION = 1
_MAX_BYTES = 2**20


def documents(backend: Backend, pattern: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each matching file of the vendor's folders, in order, less its version."""
    for folder in map(Path, backend.tables):
        if not folder.is_dir():
            raise FileError(folder, f"no such folder, but the vendor {backend.name} has it in `tables`")
        for path in sorted(folder.glob(pattern)):
            document = read_toml(path, max_bytes=_MAX_BYTES)
            check_version({"version": document.pop("version", 1)}, path, VERSION)
            yield path, document


def feature_in(row: dict[str, Any]) -> str | None:
    """The one that a device must have for the row to apply."""
    if not isinstance(feature := row.get("only_on", ""), str):
        raise ValueError('only_on must be one feature\'s name, such as "sm_90"')
    return feature.strip().lower() or None


def features_of(backend: Backend) -> set[str | None]:
    """What `feature_in` may give for a row that applies."""
    return {None, *map(str.lower, backend.features())}
