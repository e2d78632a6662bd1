"""The disk cache of native code. It is disposable: an entry that fails its checksum is rebuilt."""

import hashlib
import os
import stat
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

from .interruptions import reraise_if_foreign

_DIGEST_BYTES = 32


def directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "gems"
    return Path(os.environ.get("GEMS_CACHE_DIR") or default) / "kernels"


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returned for this key, now or in an earlier process."""
    folder = directory()
    if not _is_private(folder):
        return build()
    name = hashlib.sha256(key.encode()).hexdigest()
    try:
        with open(folder / name, "rb") as file:
            # Whoever can write to a folder above may have exchanged this one since it was looked at.
            stored = file.read() if _is_own(os.fstat(file.fileno())) else b""
        if stored[:_DIGEST_BYTES] == _digest(name, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    except OSError as error:
        reraise_if_foreign(error)
    payload = build()
    try:
        _write_atomically(folder / name, _digest(name, payload) + payload)
    except OSError as error:
        reraise_if_foreign(error)
        _warn_once(f"gems cannot write to its kernel cache {folder}: {error.strerror}")
    return payload


def _digest(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _is_private(folder: Path) -> bool:
    """Entries are executed, so none is read from where another user could have put it."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        reraise_if_foreign(error)
        _warn_once(f"gems cannot use its kernel cache {folder}: {error.strerror}")
        return False
    if not _is_own(status):
        _warn_once(f"gems ignores its kernel cache {folder}, because other users can write to it")
        return False
    return True


def _is_own(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _write_atomically(path: Path, data: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)
