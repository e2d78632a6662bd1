"""`gems cache info|clear`."""

import argparse
import contextlib
import re
from pathlib import Path

from ..runtime import cache
from ..userfiles import UserError

# GEMS_CACHE_DIR may name a folder that holds other files: only entries and unfinished writes are ours.
_ENTRY = re.compile(r"[0-9a-f]{64}|tmp\w+\.partial")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("info", "clear"))


def run(arguments: argparse.Namespace) -> int:
    folder = cache.directory()
    try:
        sizes = _entry_sizes(folder)
        if arguments.action == "clear":
            for entry in sizes:
                entry.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from None
    contents = f"{len(sizes)} entries, {sum(sizes.values()) / 2**20:.1f} MiB"
    print(f"{folder}: {'removed ' if arguments.action == 'clear' else ''}{contents}")
    return 0


def _entry_sizes(folder: Path) -> dict[Path, int]:
    sizes = {}
    for path in folder.iterdir() if folder.exists() else ():
        if _ENTRY.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):  # another process may be renaming it
                sizes[path] = path.stat().st_size
    return sizes
