"""On a GPU, a long map of an odd length is two launches, so that the first has wide accesses."""

import pytest
import torch

import gems
from gems.backends import tiles
from gems.dispatch.entry import forget_plans
from gems.templates import elementwise

from ..support import DEVICE, make


@pytest.fixture
def lengths(monkeypatch):
    """Of the launches that are planned, with a tail apart from 100 elements on."""
    found, launch = [], elementwise.launch

    def splitting(backend, table, facts, row):
        return row | {"tail_apart_from": 100} if table == "elementwise" else row

    def noting(*arguments, **options):
        found.append(int(arguments[7][0]))
        launch(*arguments, **options)

    monkeypatch.setattr(tiles, "adjusters", [splitting])
    monkeypatch.setattr(elementwise, "launch", noting)
    forget_plans()
    yield found
    forget_plans()


PROGRAMS = {
    "mixed dtypes": lambda x, y: x + y,
    "in place": lambda x, y: x.mul_(y[0, 0]),
    "two results": lambda x, y: torch.frexp(x),
    "transposed": lambda x, y: x.T.neg(),
    "positions": lambda x, y: torch.arange(x.numel(), device=DEVICE),
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_the_tail_has_its_own_launch(program, lengths):
    x, y = make(7, 31), make(7, 31, dtype=torch.bfloat16)
    expected, x = program(x.clone(), y), x.clone()
    with gems.use_gems(force=True), gems.record() as calls:
        actual = program(x, y)
    assert calls.handled
    assert not calls.fallbacks
    assert lengths[:2] == [208, 9]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_plan_with_a_tail_serves_other_lengths(lengths):
    vectors = [make(length) for length in (217, 333, 1001, 1024, 2050, 99, 115)]
    with gems.use_gems(force=True), gems.record() as calls:
        negated = [each.neg() for each in vectors]
    assert calls.handled["neg.default"] == len(vectors)
    torch.testing.assert_close(negated, [each.neg() for each in vectors], rtol=0, atol=0)
