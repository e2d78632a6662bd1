"""`python -m benchmarks.rules`, with made-up times."""

import pytest
import torch

from benchmarks import rules
from gems.backends.defaults import Facts, user_files
from gems.backends.selection import selected_backend
from gems.tools.tune.defaults.calls import Call, Sample, calls_of
from gems.userfiles import write_text

from ..support import make


def sample(speedup):
    return Sample("neg.default", Facts(torch.float32, elements=7), speedup, seconds=1e-3)


def test_only_served_calls_are_timed_and_a_loss_is_timed_again(own_rules, monkeypatch):
    backend, speedups = selected_backend(), iter([1.5, 0.5, 0.9])
    text = "[[rule]]\nwhen = { elements = [10, inf] }\nserve = true\n[[rule]]\nserve = false"
    write_text(user_files(backend).sweep, f"version = 2\n{text}")
    monkeypatch.setattr(Call, "measure", lambda *_: sample(next(speedups)))
    tensors, check = [make(length) for length in (9, 10, 11)], rules.Check()
    calls = calls_of(lambda: [each.neg() for each in tensors], backend)
    assert list(map(check, calls)) == [None, sample(1.5), sample(0.9)]
    assert check.declined == 1


def test_a_call_that_gems_cannot_describe_counts_as_declined():
    check, overlapping = rules.Check(), make(1).expand(3)
    (call,) = calls_of(lambda: overlapping.zero_(), selected_backend())
    assert check(call) is None
    assert check.declined == 1


def test_the_report_lists_each_loss_with_its_facts():
    served, means, count, loss = rules.report([sample(2), sample(0.5), sample(1)], declined=1)
    assert "serves 3 of 4 calls" in served
    assert "geometric mean 1.00, median 1.00, least 0.50" in means
    assert count == "Below 0.85: 1 (33.3%)."
    assert loss.split()[0] == "0.50"
    assert loss.endswith("neg.default  dtype=torch.float32 elements=7")


@pytest.mark.parametrize("declined", [0, 5])
def test_a_report_of_nothing_served(declined):
    assert rules.report([], declined) == [f"Plain enable() serves 0 of {declined} calls."]
