"""Writes a kernel's stages to files, when GEMS_DUMP_IR names a directory."""

import hashlib
import itertools
import os
from collections.abc import Callable
from pathlib import Path


def directory() -> str | None:
    return os.environ.get("GEMS_DUMP_IR") or None


class Dump:
    """Each stage is written as soon as it exists, so a compile that fails leaves those before the failure."""

    def __init__(self, kernel: str, variant: str) -> None:
        """`variant` tells apart the kernels of one name."""
        self.folder: Path | None = None
        self.numbers = itertools.count()
        if root := directory():
            self.folder = Path(root, f"{kernel}-{hashlib.sha256(variant.encode()).hexdigest()[:8]}")
            self.folder.mkdir(parents=True, exist_ok=True)

    def write(self, name: str, make_text: Callable[[], str]) -> None:
        if self.folder:
            (self.folder / f"{next(self.numbers):02}-{name}").write_text(make_text() + "\n")
