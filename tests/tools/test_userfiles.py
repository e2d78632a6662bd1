import contextlib
import os
import random

import pytest

from gems import userfiles
from gems.userfiles import FileError


@pytest.fixture
def file(tmp_path):
    return tmp_path / "input"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_marks_and_line_endings(file, encoding, newline):
    file.write_bytes("\ufeffé # note\n\n  b \n".replace("\n", newline).encode(encoding))
    assert userfiles.read_lines(file) == [(1, "é"), (3, "b")]


@pytest.mark.parametrize(
    "read, data, message",
    [
        (userfiles.read_text, b"a\r\n\xe9", "input:2: byte 0xe9"),
        (userfiles.read_text, "ab".encode("utf-16-le"), "input:1: a NUL byte"),
        (userfiles.read_json, b'{\n"a": }', "input:2: not valid JSON"),
        (userfiles.read_json, b'{"a": 1, "a": 2}', "'a' appears twice"),
        (userfiles.read_json, b"\n" + b"[" * 9999, "input:2: nested"),
        (userfiles.read_json, b"1" * 9999, "not valid JSON"),
        (userfiles.read_json, b'{"a": [-%s]}' % (b"1" * 999), "too many digits"),
        (userfiles.read_toml, b"a.b = [0o%s]" % (b"7" * 9999), "too many digits"),
        (userfiles.read_toml, b"a = 1\nb =\n", "input:2: not valid TOML"),
        (userfiles.read_toml, b"a = " + b"[" * 9999, "input:1: nested"),
        (userfiles.read_toml, b"a." * 9999 + b"a = 1", "input:1: nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_line_and_cause(file, read, data, message):
    file.write_bytes(data)
    with pytest.raises(FileError, match=message):
        read(file)


def test_brackets_in_strings_and_comments_are_not_nesting(file):
    deep = "[." * 50
    file.write_text(f"a = '''\n{deep}'''\nb = \"\\\"{deep}\" # {deep}\nc = [{'1.5, ' * 50}]")
    assert userfiles.read_toml(file) == {"a": deep, "b": '"' + deep, "c": [1.5] * 50}


def test_missing_and_large_files(file):
    with pytest.raises(FileError, match="No such file"):
        userfiles.read_text(file)
    file.write_text("x" * 11)
    with pytest.raises(FileError, match="limit of 10 bytes"):
        userfiles.read_text(file, max_bytes=10)


def test_documents_carry_kind_and_version(file):
    userfiles.write_document(file, "table", 2, {"rows": [1]})
    assert userfiles.read_document(file, "table", 3) == {"format": "table", "version": 2, "rows": [1]}
    with pytest.raises(FileError, match=r"version 2.*newer gems"):
        userfiles.read_document(file, "table", 1)
    with pytest.raises(FileError, match='"format": "other"'):
        userfiles.read_document(file, "other", 2)


def test_failed_write_keeps_the_old_file(file, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    file.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match="No space"):
        userfiles.write_text(file, "new")
    assert file.read_text() == "old" and list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("read", [userfiles.read_json, userfiles.read_toml])
def test_noise_raises_only_file_errors(file, read):
    pieces = [*(bytes([byte]) for byte in b"[]{}\"'\\#=.,:\n\r a1\xff\xfe"), b'"""', b"\xef\xbb\xbf"]
    generator = random.Random(0)
    for _ in range(500):
        file.write_bytes(b"".join(generator.choices(pieces, k=generator.randrange(12))))
        with contextlib.suppress(FileError):
            read(file)
