import dataclasses

import pytest

from gems.dispatch.entry import forget_plans
from gems.ops.attention.problem import Attention
from gems.tools import debug_attention
from gems.tools.cli import main

COMMAND = ["debug", "attention", "--causal", "--keys", "90", "--head-size", "24"]


@pytest.mark.parametrize("inputs", [[], ["--ramp"]])
def test_the_kernel_agrees_with_the_simulator(inputs, capsys):
    assert main(COMMAND + inputs) == 0
    assert "all 80 values" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("bug", "named"),
    [
        ({"scale": 0.5}, "M of query block 0, key block 0"),
        ({"before": 70}, "M of query block 2, key block 0"),
    ],
)
def test_a_planted_bug_is_named(bug, named, monkeypatch, capsys):
    monkeypatch.setattr(
        debug_attention, "Attention", lambda *a, **k: dataclasses.replace(Attention(*a, **k), **bug)
    )
    forget_plans()
    try:
        assert main(COMMAND) == 1
    finally:
        forget_plans()
    assert f"first difference: {named}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "option", [["--queries", "0"], ["--head-size", "300"], ["--queries", "1000000"], ["--seed", "-1"]]
)
def test_bad_sizes_are_refused(option, capsys):
    assert main(["debug", "attention", *option]) == 2
    assert capsys.readouterr().err.startswith("gems debug: ")


def test_an_absent_vendor_is_refused(monkeypatch, capsys):
    monkeypatch.setenv("GEMS_VENDOR", "ascend")
    assert main(COMMAND) == 2
    assert "no such device is present" in capsys.readouterr().err
