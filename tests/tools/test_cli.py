import subprocess
import sys

import pytest

from gems.runtime import cache
from gems.tools.cli import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_listed_and_has_help(cli, name):
    assert name in cli("--help").out
    status, out, _ = cli(name, "--help")
    assert status == 0 and out.startswith(f"usage: gems {name}")


@pytest.mark.parametrize("words", [[], ["cahce"], ["cache", "burn"]])
def test_bad_usage(cli, words):
    status, _, err = cli(*words)
    assert status == 2 and "usage:" in err


def test_user_error_is_one_line_and_status_2(tmp_path, monkeypatch):
    (tmp_path / "kernels").write_text("not a folder")
    monkeypatch.setenv("GEMS_CACHE_DIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-m", "gems", "cache", "info"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, f"gems cache: {tmp_path}/kernels: Not a directory\n")


def test_cache_clear_removes_only_entries(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMS_CACHE_DIR", str(tmp_path))
    assert "0 entries" in cli("cache", "info").out
    cache.fetch("key", lambda: bytes(2**20))
    (cache.directory() / "notes.txt").write_text("mine")
    assert "1 entries, 1.0 MiB" in cli("cache", "info").out
    assert "removed 1 entries" in cli("cache", "clear").out
    assert [path.name for path in cache.directory().iterdir()] == ["notes.txt"]
