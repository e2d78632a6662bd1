"""Runs the planted bugs of docs/debugging.md, and holds the guide to what they print."""

import re
import runpy
from pathlib import Path

import pytest
import torch

from gems.tools.lint import rules

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs" / "debugging.md").read_text()

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the examples run on the CPU")


@pytest.fixture
def output_of(capfd, monkeypatch):
    def run(name):
        monkeypatch.setenv("GEMS_CHECK", "1")
        runpy.run_path(str(ROOT / "examples" / "debugging" / name))
        return capfd.readouterr().out.replace(f"{ROOT}/", "")

    return run


@pytest.mark.parametrize(
    "name, clue",
    [
        ("softmax_overflow.py", "sum of exp: inf"),
        ("race.py", "races with the store of program (0, 0, 0)"),
        ("wrong_stride.py", "0 | 0 1 2 3"),
    ],
)
def test_bug_is_traced_and_fixed(output_of, name, clue):
    output = output_of(name)
    assert clue in output and output.endswith("fixed: True\n")
    shown = re.search(rf"python examples/debugging/{name}\n(.*?)```", GUIDE, re.DOTALL)[1]
    assert output == shown


def test_explain_knows_the_race(output_of):
    assert [rule.id for rule in rules.load().explain(output_of("race.py"))] == ["race"]
