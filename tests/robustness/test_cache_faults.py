"""Each fault costs at most a recompile and a warning."""

import errno
import os
import stat

import pytest

from gems.backends.cpu import CPU
from gems.compiler import pipeline, sleef
from gems.dispatch.entry import forget_plans
from gems.plan.builder import launcher_of
from gems.runtime import cache, libraries, llvm
from gems.runtime.target import Target

from .programs import served_product


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMS_CACHE_DIR", str(tmp_path))
    cache._warn_once.cache_clear()
    return cache.directory()


@pytest.fixture
def compiles(monkeypatch):
    """Runs the kernels as a new process would, and returns how many it compiled."""
    built, lower = [], pipeline.Lowering
    monkeypatch.setattr(pipeline, "Lowering", lambda *arguments: (built.append(1), lower(*arguments))[1])

    def run():
        monkeypatch.setattr(launcher_of(CPU), "kernels", {})
        forget_plans()
        built.clear()
        served_product()
        return len(built)

    return run


def test_a_warm_cache_is_used_and_private(folder, compiles):
    assert (compiles(), compiles()) == (2, 0)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.iterdir())} == {0}


DAMAGE = {
    "truncated": lambda data, other: data[: len(data) // 2],
    "empty": lambda data, other: b"",
    "one flipped bit": lambda data, other: data[:-200] + bytes([data[-200] ^ 1]) + data[-199:],
    "another kernel": lambda data, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_entries_are_rebuilt(folder, compiles, damage):
    compiles()
    contents = {path: path.read_bytes() for path in folder.iterdir()}
    for (path, data), other in zip(
        contents.items(), [*contents.values()][1:] + [*contents.values()], strict=False
    ):
        path.write_bytes(DAMAGE[damage](data, other))
    assert (compiles(), compiles()) == (2, 0)


def test_a_kill_in_the_middle_of_a_write_leaves_no_entry(folder, compiles, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(os, "replace", lambda partial, path: os.link(partial, f"{partial}.left"))
        compiles()
    assert (compiles(), compiles()) == (2, 0)


@pytest.mark.parametrize("fault", [errno.ENOSPC, errno.EROFS], ids=errno.errorcode.get)
def test_a_full_or_read_only_disk(folder, compiles, monkeypatch, fault):
    def refuse(**options):
        raise OSError(fault, os.strerror(fault))

    monkeypatch.setattr("tempfile.mkstemp", refuse)
    with pytest.warns(UserWarning, match="cannot write") as warned:
        assert compiles() == 2
    assert len(warned) == 1


def test_a_file_in_the_way(folder, compiles):
    folder.write_text("not a folder")
    with pytest.warns(UserWarning, match="cannot use"):
        assert compiles() == 2


def test_nothing_is_loaded_from_where_others_can_write(folder, compiles):
    compiles()
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="other users"):
        assert compiles() == 2


def test_an_entry_that_others_can_write_is_replaced(folder, compiles):
    compiles()
    for path in folder.iterdir():
        path.chmod(0o666)
    assert (compiles(), compiles()) == (2, 0)


ELSEWHERE = {
    "version": (llvm, "VERSION", "another"),
    "cpu": (llvm, "host_target", lambda: Target("x86_64", "another", ())),
    "sleef": (sleef, "source", lambda: sleef.Source("torch", libraries.load("libm.so.6"))),
}


@pytest.mark.parametrize("other", ELSEWHERE)
def test_a_cache_from_elsewhere_is_not_used(folder, compiles, monkeypatch, other):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(*ELSEWHERE[other])
        foreign = pipeline.fingerprint.__wrapped__()
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(pipeline, "fingerprint", lambda: foreign)
        compiles()
    assert compiles() == 2
