import json
import os
import re
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

import gems
from benchmarks import cases, cli, results
from benchmarks.case import FLOAT32, Model, PerDevice, Shapes, at_least
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import Steps
from gems.tools import timing


@pytest.fixture
def bench(capsys, monkeypatch, tmp_path):
    """Runs the command briefly and in this process; returns its status, its results and what it printed."""
    monkeypatch.setitem(cli.EFFORT, "quick", (3, 0.001, 0.05))
    monkeypatch.setattr(cli, "_needs_isolation", lambda *_: False)

    def run(*words):
        status = cli.main([*words, "--rivals", "--json", str(tmp_path / "run.json")])
        return status, results.load(tmp_path / "run.json").results, capsys.readouterr().out

    return run


@pytest.fixture
def add_cases(monkeypatch):
    def add(*new):
        family = cases.family
        monkeypatch.setattr(cases, "family", lambda name: [*family(name), *new * (name == "pointwise")])

    return add


def test_a_run_times_both_sides_and_leaves_gems_disabled(bench, tmp_path):
    status, (add, cos), table = bench(
        "--op", "add,COS", "--shape", "300x70", "--chart", str(tmp_path / "c.png")
    )
    assert (status, add.status, add.shape, add.target is not None) == (0, "ok", "300x70", True)
    assert (cos.name, cos.family, cos.status) == ("cos.default", "registry", "ok")
    assert min(add.ratio, add.gems.host, add.stock.call, add.share_of_ceiling) > 0
    assert f"{add.ratio:.2f}x" in table and "force=True" in table
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    assert gems.registered_ops() == []


def test_failures_are_rows_without_a_ratio_and_the_run_goes_on(bench, add_cases):
    add = cases.find("add")[1]
    add_cases(
        replace(add, name="declined", inputs=lambda make, *shape: [make(*shape).cfloat()] * 2),
        replace(add, name="partly", call=lambda a, b: torch.linalg.svdvals(a + b)),
        replace(add, name="wrong", kernel=torch.sub),
        replace(add, name="raises", call=lambda a, b: 1 / 0),
    )
    status, rows, table = bench("--op", "declined,partly,wrong,raises,add", "--shape", "30x7")
    assert [row.status for row in rows] == ["fallback", "fallback", "wrong", "error", "ok"]
    assert [row.ratio is None for row in rows] == [True] * 4 + [False]
    assert "complex64" in rows[0].note and "gems has no kernel" in rows[1].note
    assert re.fullmatch(r"output 0 has a relative error of .*, at \d+\.\d\dx", rows[2].note)
    assert status == 1 and "ERROR: ZeroDivisionError" in table


def test_scaling_rows(bench):
    threads = torch.get_num_threads()
    _, rows, _ = bench("--op", "add", "--shape", "30x7", "--threads", "1,2", "--grow")
    assert [(row.shape, row.variant, len(row.figures)) for row in rows] == [
        ("30x7", "threads=1", 0),
        ("300x7", "threads=1 10x", 2),
        ("30x7", "threads=2", 2),
        ("300x7", "threads=2 10x", 2),
    ]
    assert torch.get_num_threads() == threads


def model_of(name, compute, **options):
    def build(device, dtype, size):
        def steps(prepare=None):
            step = partial(compute, torch.ones(size, device=device))
            return Steps(step, step)

        return SimpleNamespace(steps=steps)

    shapes = Shapes("1048576", "1048576")
    return Model(name, build, shapes, at_least(1), FLOAT32, PerDevice(1e-4, 1e-4), **options)


def test_a_model_is_checked_and_its_memory_measured(bench, add_cases):
    add_cases(
        model_of("right", lambda weights: (weights + 0.0).sum()),
        model_of("wrong", lambda weights: (weights + (0.1 if gems.registered_ops() else 0.0)).sum()),
    )
    _, rows, _ = bench("--op", "right", "wrong")
    assert [(row.variant, row.status) for row in (rows[0], rows[2])] == [("force", "ok"), ("force", "wrong")]
    figures = {figure.name: figure.value for figure in rows[0].figures}
    assert figures["peak memory"] == pytest.approx(
        8, abs=0.1
    )  # MiB: the weights, and their sum with a number
    assert figures["calls served"] == 100


def test_the_headline_is_plain_and_accounts_for_every_model(bench, monkeypatch):
    models = [
        model_of("unserved", lambda weights: weights[:1]),
        model_of("absent", torch.sum, needs=("no_such_package",)),
        model_of("raises", lambda weights: 1 / 0),
    ]
    monkeypatch.setattr(cases, "family", lambda name: models * (name == "headline"))
    status, rows, table = bench("--headline")
    assert [(row.mode, row.status) for row in rows] == [
        ("enable()", each) for each in ("ok", "skipped", "error")
    ]
    assert (status, rows[0].target, rows[0].figures[0].value) == (1, 0.98, 0)
    assert "SKIPPED: needs no_such_package" in table
    assert f"worst {rows[0].ratio:.2f}x (unserved)" in table


@pytest.mark.parametrize("budget", ["0", "nan", "inf"])
def test_a_budget_must_be_a_time(budget, capsys):
    assert cli.main(["--headline", "--budget", budget]) == 2
    assert "--budget takes" in capsys.readouterr().err


def test_a_worker_outlives_a_crash_and_a_hang():
    with Worker({"GEMS_WORKER_TEST": "set"}, timeout=120) as worker:
        with pytest.raises(WorkerError, match="died with status 3"):
            worker.call(os._exit, 3)
        assert worker.call(os.getenv, "GEMS_WORKER_TEST") == "set"
        with pytest.raises(WorkerError, match="JSONDecodeError"):
            worker.call(json.loads, "{")
        worker.timeout = 0.2
        with pytest.raises(WorkerError, match="no result"):
            worker.call(time.sleep, 600)


def test_an_accelerator_is_timed_by_events_around_a_cold_call(monkeypatch):
    """On a model of a device, where a call takes 30 us and emptying the cache 100 us."""
    log = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.place = len(log)

        def elapsed_time(self, end):
            assert log[self.place - 1] == "evict" and "synchronize" in log[end.place :]
            return sum({"call": 0.03, "evict": 0.1}[work] for work in log[self.place : end.place])

    module = SimpleNamespace(Event=Event, synchronize=partial(log.append, "synchronize"))
    monkeypatch.setattr(torch, "get_device_module", lambda _: module)
    monkeypatch.setattr(
        timing, "_cache_evictor", lambda _: SimpleNamespace(zero_=partial(log.append, "evict"))
    )
    times = timing.sample(partial(log.append, "call"), torch.device("cuda"), 0.001)
    assert times.kernel == pytest.approx(30e-6)
    assert 0 < times.host <= times.call


@pytest.mark.full
def test_compile_time_is_taken_in_fresh_processes(bench):
    _, (row,), _ = bench("--op", "compile_softmax")
    assert [figure.name for figure in row.figures] == ["cold cache", "warm cache"]


def test_a_cost_that_falls_on_whichever_side_goes_first_cancels():
    assert results.ratio_and_spread([4.0, 1.0], [1.0, 4.0])[0] == 1
