"""The one reader of users' text files, and the versioned JSON documents that gems stores for them.

A byte-order mark (UTF-8, -16 or -32) and any style of line ending give the same text as a clean file.
Whatever cannot be read raises `FileError`, which names the file, the line if there is one, and the cause.
"""

import codecs
import errno
import fcntl
import json
import os
import re
import secrets
import shutil
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 32
_MAX_INTEGER_BITS = 1000  # It can still be printed, and made a float.

StrPath = str | os.PathLike[str]

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (b"", "utf-8"),
)
# A string that is never closed matches too, so that a scan takes linear time on any input.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_JSON_TOKEN = re.compile(_STRING + r"|[\[\]{}]")
_TOML_TOKEN = re.compile(
    r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}|'
    r"'''(?:[^']|'(?!''))*+'{0,5}|" + _STRING + r"|'[^'\n]*+'?|#.*|[\[\]{}.,=\n]"
)


class UserError(ValueError):
    """Bad input. The command line shows the message as one line, and exits with status 2."""


class FileError(UserError):
    def __init__(self, path: StrPath, cause: str, line: int | None = None) -> None:
        super().__init__(path, cause, line)
        self.path, self.cause, self.line = os.fspath(path), cause, line

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.cause}" if self.line else f"{self.path}: {self.cause}"


def read_bytes(path: StrPath, *, max_bytes: int = MAX_BYTES) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    if len(data) > max_bytes:
        raise FileError(path, f"the file is larger than the limit of {max_bytes:,} bytes")
    return data


def decode(data: bytes, path: StrPath) -> str:
    """The text of `data`, with "\\n" for every line ending. `path` names it in errors."""
    mark, encoding = next(pair for pair in _MARKS if data.startswith(pair[0]))
    data = data[len(mark) :]
    try:
        text = _with_plain_newlines(data.decode(encoding))
    except UnicodeDecodeError as error:
        line = _with_plain_newlines(data[: error.start].decode(encoding, "replace")).count("\n") + 1
        cause = f"byte {data[error.start]:#04x} is not valid {encoding.upper()}; save the file as UTF-8"
        raise FileError(path, cause, line) from None
    if "\0" in text:
        cause = "a NUL byte: the file is binary, or UTF-16 without a byte-order mark; save it as UTF-8"
        raise FileError(path, cause, _line_at(text, text.index("\0")))
    return text


def read_text(path: StrPath, *, max_bytes: int = MAX_BYTES) -> str:
    return decode(read_bytes(path, max_bytes=max_bytes), path)


def read_lines(path: StrPath, *, max_bytes: int = MAX_BYTES) -> list[tuple[int, str]]:
    """(line number, stripped text) of each line of a list, less blank lines and `#` comments."""
    lines = (line.partition("#")[0].strip() for line in read_text(path, max_bytes=max_bytes).split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def read_json(path: StrPath, *, max_bytes: int = MAX_BYTES) -> Any:
    text = read_text(path, max_bytes=max_bytes)
    _check_depth(text, _JSON_TOKEN, path)
    try:
        document = json.loads(text, object_pairs_hook=_without_repeated_keys)
    except json.JSONDecodeError as error:
        raise FileError(path, f"not valid JSON: {error.msg} (column {error.colno})", error.lineno) from None
    except ValueError as error:
        raise FileError(path, f"not valid JSON: {error}") from None
    _check_integers(document, path)
    return document


def read_toml(path: StrPath, *, max_bytes: int = MAX_BYTES) -> dict[str, Any]:
    text = read_text(path, max_bytes=max_bytes)
    _check_depth(text, _TOML_TOKEN, path)
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        place = re.fullmatch(r"(.*) \(at line (\d+), (column \d+)\)", str(error), re.DOTALL)
        if place:
            raise FileError(path, f"not valid TOML: {place[1]} ({place[3]})", int(place[2])) from None
        raise FileError(path, f"not valid TOML: {error}") from None
    _check_integers(document, path)
    return document


def check_version(document: Mapping[str, Any], path: StrPath, newest: int) -> None:
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise FileError(path, f'"version" must be a whole number from 1 up; this gems writes {newest}')
    if version > newest:
        raise FileError(
            path, f"the file has version {version}, and this gems reads up to {newest}; it needs a newer gems"
        )


def read_document(path: StrPath, kind: str, version: int, *, max_bytes: int = MAX_BYTES) -> dict[str, Any]:
    """What `write_document` stored, with its "format" and "version" keys. A newer version is refused."""
    document = read_json(path, max_bytes=max_bytes)
    if not isinstance(document, dict) or document.get("format") != kind:
        raise FileError(path, f'expected a JSON object with "format": "{kind}"')
    check_version(document, path, version)
    return document


def write_document(path: StrPath, kind: str, version: int, body: Mapping[str, Any]) -> None:
    header = {"format": kind, "version": version}
    write_text(path, json.dumps({**header, **body, **header}, indent=1) + "\n")


def write_text(path: StrPath, text: str) -> None:
    """Writes UTF-8, making the folders above. A reader, or a crash, sees the old file or the new one."""
    target = Path(os.path.realpath(path))
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # such as /dev/stdout: never replace it
            Path(path).write_text(text, encoding="utf-8")
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with open(temporary, "x", encoding="utf-8", newline="\n") as file:
                if target.exists():
                    shutil.copymode(target, temporary)
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(path, f"cannot write: {error.strerror}") from None


def check_writable(path: StrPath) -> None:
    """For before a long job, whose result would otherwise be lost. It makes the folders above."""
    try:
        if os.path.isdir(path):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if os.path.isfile(path) or not os.path.exists(path):
            folder = Path(os.path.realpath(path)).parent
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FileError(path, f"cannot write: {error.strerror}") from None


@contextmanager
def locked_folder(path: Path) -> Iterator[None]:
    """Around reading a file and writing it back, so that another process's changes are not lost."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = os.open(path.parent, os.O_RDONLY)
    except OSError as error:
        raise FileError(path, f"cannot write: {error.strerror}") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def _with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _check_depth(text: str, tokens: re.Pattern[str], path: StrPath) -> None:
    """Counts open brackets, and the dots of a TOML key, before a recursive parser meets them."""
    depth = dots = 0
    for token in tokens.finditer(text):
        first = text[token.start()]
        depth += (first in "[{") - (first in "]}")
        dots = 0 if first in ",=\n" else dots + (first == ".")
        if depth + dots > MAX_DEPTH:
            raise FileError(path, f"nested more than {MAX_DEPTH} levels deep", _line_at(text, token.start()))


def _check_integers(value: Any, path: StrPath) -> None:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_integers(item, path)
    elif isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        raise FileError(path, "a number has too many digits")


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} appears twice in one object")
        table[key] = value
    return table
