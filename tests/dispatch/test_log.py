"""`gems.record(log)`."""

import pytest
import torch

import gems
from tests.support import make

HEADER = "# gems log 1: overload, served by, calls, reason\n"


def test_the_log_has_a_line_for_each_outcome(either_entry, tmp_path):
    x, log = make(3), tmp_path / "new folder" / "calls.log"
    z = x.to(torch.complex64)
    with gems.use_gems(["cos", "sin"], force=True), gems.record(log) as calls:
        x.sin(), x.cos(), x.cos(), z.cos()
    [(_, reason)] = calls.fallbacks
    lines = ["cos.default\tgems\t2\t", f"cos.default\ttorch\t1\t{reason}", "sin.default\tgems\t1\t"]
    assert log.read_text() == HEADER + "\n".join(lines) + "\n"


def test_it_is_written_where_it_was_named_even_if_the_block_raises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    with pytest.raises(KeyError), gems.record("calls.log"):
        monkeypatch.chdir("elsewhere")
        raise KeyError
    assert (tmp_path / "calls.log").read_text() == HEADER


def test_a_path_that_cannot_be_written_raises_before_the_block(tmp_path):
    with pytest.raises(ValueError, match="cannot write"), gems.record(tmp_path):
        pytest.fail("the block ran")
