"""`gems run --compare` with real processes. Scripts move the clock by hours, so no test depends on speed."""

import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import gems
from gems.backends.selection import selected_backend
from gems.dispatch.choice import NO_KERNEL
from gems.runtime import locks
from gems.tools.compare import op_times, schedule
from gems.tools.compare.worker import Request, Watch
from gems.tools.script import Script
from tests.support import make

HOUR = 3600
PRELUDE = f"""
import os, sys, time, torch, gems

def spend(hours):
    clock = time.perf_counter
    time.perf_counter = lambda: clock() + {HOUR} * hours
"""
MODEL = """
import pathlib, pickle
from gems.runtime.locks import compiling

has_gems = pickle.loads(pathlib.Path(sys.orig_argv[-1], "request.pickle").read_bytes()).arguments is not None
assert __name__ == "__main__" and sys.argv[1:] == ["two words", "--json"]
before = gems.registered_ops()
gems.disable(), gems.enable(force=True)
with gems.use_gems(only="cos", force=True):
    assert gems.registered_ops() == before
x = torch.ones(2, 2, device=gems.device())
torch.linalg.svdvals(x + x)
assert has_gems or not before
spend(1 if has_gems else 3)
if has_gems:
    with compiling(), compiling():
        spend(10)
os.write(1, b"chatter \\xff\\n" * 100_000)
os.chdir("/")
sys.exit(0)
"""


@pytest.fixture
def write(tmp_path):
    def written(source):
        path = tmp_path / "my 'modèle' $1.py"
        path.write_text(PRELUDE + source)
        return str(path)

    return written


def run_once(path, watch=Watch.NOTHING):
    return schedule._run(Request(Script([path]), None, watch))


def test_a_whole_comparison(cli, write, monkeypatch):
    monkeypatch.setenv("GEMS_FORCE", "1")
    options = ["--compare", "--json", "--repeats", 1, "--unused", "sorting"]
    status, out, progress = cli("run", *options, write(MODEL), "two words", "--json")
    found = json.loads(out)
    assert (status, found["format"], found["version"]) == (0, "gems-comparison", 1)
    assert "forced, run 1 of 1" in progress and "chatter" not in progress
    stock, plain, forced = (found["sides"][name] for name in ("stock", "plain", "forced"))
    for side, run, start_up in ((stock, 3, 0), (plain, 1, 10), (forced, 1, 10)):
        hours = [round(seconds / HOUR) for seconds in side["run_seconds"] + side["start_up_seconds"]]
        assert hours == [run, start_up]
    assert [(side["ops"]["add"]["calls"], side["ops"]["add"]["served"]) for side in (stock, forced)] == [
        (1, 0),
        (1, 1),
    ]
    causes = {each["overload"]: each["cause"] for each in forced["left_to_torch"]}
    assert causes["_linalg_svd.default"] == NO_KERNEL
    assert found["advice"]["enable"].startswith('gems.enable(unused=["sorting"')
    assert "were ignored" in found["notes"][0] and "too short" in found["notes"][1]


def test_a_script_that_fails_by_itself_is_not_compared(cli, write):
    status, out, error = cli("run", "--compare", write("print('x' * 10**6)\nsys.stdout.flush()\n1 / 0"))
    assert (status, out) == (1, "") and "plain" not in error and len(error) < 10_000
    assert "status 1 without gems" in error and "ZeroDivisionError" in error


def test_a_failures_output_can_be_printed_in_any_encoding(write, monkeypatch):
    path = write("os.write(1, b'caf\\xc3\\xa9 \\xff')\nos._exit(3)")
    monkeypatch.setattr(sys, "stdout", SimpleNamespace(encoding="ascii"))
    assert run_once(path).output.endswith(r"caf\xc3\xa9 \xff")


@pytest.mark.parametrize(
    ("source", "cause"), [("os._exit(0)", "os._exit"), ("os.kill(os.getpid(), 9)", "killed by signal 9")]
)
def test_an_abrupt_end_is_a_failure(write, source, cause):
    assert cause in run_once(write(source)).cause


def test_a_run_lasts_until_its_threads_end_and_its_forks_do_not_answer(write):
    source = """
import threading

def late():
    threading.main_thread().join()
    spend(2)

if not os.fork():
    sys.exit()
os.wait()
assert os.listdir(sys.orig_argv[-1]) == ["request.pickle"]
threading.Thread(target=late).start()
"""
    assert round(run_once(write(source)).timing.run / HOUR) == 2


def test_ctrl_c_ends_the_script_too_and_each_run_reads_the_input(write, tmp_path):
    log, given, scratch = tmp_path / "log", tmp_path / "input", tmp_path / "scratch"
    scratch.mkdir(), log.touch(), given.write_text("data")
    source = """
with open(sys.argv[1], "a") as log:
    print(os.getpid(), sys.stdin.read(), file=log)
if len(open(sys.argv[1]).readlines()) == 2:
    time.sleep(3600)
"""
    with given.open() as stdin:
        command = subprocess.Popen(
            [sys.executable, "-m", "gems", "run", "--compare", write(source), log],
            stdin=stdin, stderr=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(scratch)},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )  # fmt: skip
    while log.read_text().count("\n") < 2 and command.poll() is None:
        time.sleep(0.1)
    command.send_signal(signal.SIGINT)  # To the command alone, so it must end the script itself.
    _, error = command.communicate()
    assert command.returncode == 130 and "Traceback" not in error and not list(scratch.glob("gems-*"))
    _, first, process, second = log.read_text().split()
    assert first == second == "data"
    with pytest.raises(ProcessLookupError):
        os.kill(int(process), 0)


@pytest.mark.parametrize(
    "options",
    [
        "--json",
        "--repeats 2",
        *(f"--compare {each}" for each in ("--force", "--repeats 0", "--only nothing")),
    ],
)
def test_bad_options_run_nothing(cli, write, options):
    status, out, error = cli("run", *options.split(), write("print('ran')"))
    assert (status, out) == (2, "") and error.startswith("gems run: ")


def test_every_side_has_the_same_ops():
    image, weight = make(1, 2, 4, 4), make(2, 2, 3, 3)

    def ops():
        with torch.inference_mode(), op_times.OpTimer(selected_backend()) as timer:
            F.linear(F.conv2d(image, weight).add_(1) + 1, weight[0, :, 0, :2])
        return timer.by_op()

    stock = ops()
    with gems.use_gems(force=True):
        forced = ops()
    assert {name: op.calls for name, op in stock.items()} == {name: op.calls for name, op in forced.items()}
    assert (forced["convolution"].served, forced["add"].served, stock["add"].served) == (1, 2, 0)


def test_an_ops_time_has_its_queued_work_and_no_compiling(monkeypatch):
    clock = SimpleNamespace(now=0, queued=50, perf_counter=lambda: clock.now)

    def wait(device):
        clock.now, clock.queued = clock.now + clock.queued, 0

    def inner(x):
        with locks.compiling():
            clock.now += 100
        clock.queued += 2
        return torch.empty_like(x)

    def outer(x):
        torch.ops.timed.inner(x)
        clock.now += 7
        return torch.empty_like(x)

    for module in (op_times, locks):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(locks, "_seconds_compiling", 0.0)
    monkeypatch.setattr(op_times, "synchronize", wait)
    x = make(2)
    with torch.library._scoped_library("timed", "DEF") as library:
        for function, key in ((inner, selected_backend().dispatch_key), (outer, "CompositeExplicitAutograd")):
            library.impl(library.define(f"{function.__name__}(Tensor x) -> Tensor"), function, key)
        with op_times.OpTimer(selected_backend()) as timer:
            torch.ops.timed.inner(x), torch.ops.timed.outer(x)
    assert {name: op.seconds for name, op in timer.by_op().items()} == {"timed.inner": 4, "timed.outer": 7}
