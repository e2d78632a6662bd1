import contextlib
import json
import random
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

import gems
from gems.tools import info, run
from gems.userfiles import FileError

SCRIPT = """
import sys, torch, gems, neighbour
x = torch.ones(2, 2, device=gems.device())
torch.linalg.svdvals(x + x)
print(__name__, sys.argv[1:], neighbour.VALUE)
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "neighbour.py").write_text("VALUE = 7")
    (tmp_path / "script.py").write_text(SCRIPT)
    yield tmp_path / "script.py"
    gems.disable()


@pytest.mark.parametrize("order", ["--report {} a --force", "{} a --force --report"])
def test_a_script_runs_as_main_and_is_reported(cli, script, order):
    status, out, report = cli("run", "--force", *(word.format(script) for word in order.split()))
    assert (status, out) == (0, "__main__ ['a', '--force'] 7\n")
    assert re.search(r"Served by gems:.* add\.Tensor.*gems has no kernel.*svd", report, re.DOTALL)


def test_the_options_take_the_names_that_enable_takes(cli, script, rules_that_serve_nothing):
    options = ["--only", "Norms,f.GELU", "--unused", "log_softmax", "--force-ops", "softmax,F.gelu"]
    assert cli("run", *options, script).status == 0
    ops = {name.partition(".")[0] for name in gems.registered_ops()}
    assert ops == {"_softmax", "_softmax_backward_data", "gelu", "gelu_", "gelu_backward"}
    status, _, error = cli("run", "--force-ops", "layernorm", script)
    assert status == 2 and "layer_norm" in error


@pytest.mark.filterwarnings("ignore:gems registers no op")
def test_random_numbers_are_torchs_unless_the_fast_ones_are_asked_for(cli, script):
    for options, is_fast in (("", False), ("--random fast", True), ("--force --random torch", False)):
        assert cli("run", *options.split(), "--only", "multinomial", script).status == 0
        assert bool(gems.registered_ops()) == is_fast
    status, _, error = cli("run", "--random", "quick", script)
    assert status == 2 and "quick" in error and "fast" in error


def test_the_log_is_written_however_the_script_ends(cli, script):
    log = script.with_name("calls.log")
    script.write_text(f"{SCRIPT}\nraise SystemExit(5)")
    assert cli("run", "--force", "--only", "add", "--log", log, script).status == 5
    assert log.read_text().splitlines()[1:] == ["add.Tensor\tgems\t1\t"]
    status, out, error = cli("run", "--force", "--only", "add", "--log", script.parent, script)
    assert (status, out) == (2, "") and "cannot write" in error
    assert cli("run", "--compare", "--log", log, script).status == 2


def test_two_dashes_give_the_script_every_argument(cli, script):
    assert cli("run", "--force", "--only", "add", "--", script, "--report") == (
        0,
        "__main__ ['--report'] 7\n",
        "",
    )


def test_a_module_runs_as_main(cli, script, monkeypatch):
    monkeypatch.chdir(script.parent)
    assert cli("run", "--force", "-m", "script", "-m", "a") == (0, "__main__ ['-m', 'a'] 7\n", "")
    for name in ("absent", "absent.inner", ".script", ""):
        status, _, error = cli("run", "-m", name)
        assert status == 2 and "no module" in error


def test_a_list_of_ops_from_a_file(cli, script):
    ops = script.with_name("ops.txt")
    ops.write_bytes(b"\xef\xbb\xbfadd.Tensor; aten.MUL.tensor\r\n\r\n# a note\r\naten::cos.default\r\n")
    assert cli("run", "--force", "--only", f"@{ops}", script).status == 0
    assert gems.registered_ops() == ["add.Tensor", "cos.default", "mul.Tensor"]
    ops.write_text("add\nmull\n")
    status, _, error = cli("run", "--only", f"@{ops}", script)
    assert status == 2 and "ops.txt:2" in error and "mul" in error


def test_noise_in_a_list_of_ops_gives_ops_or_a_file_error(tmp_path):
    pieces = ["add", "mm", ".", "Tensor", "aten::", "\ufeff", "\0", "\N{NO-BREAK SPACE}", *",;#\"' \r\n"]
    generator, path = random.Random(0), tmp_path / "ops.txt"
    for _ in range(100):
        path.write_text("".join(generator.choices(pieces, k=generator.randrange(5))))
        with contextlib.suppress(FileError):
            assert set(run._op_names(f"@{path}")) <= {"add", "mm", "add.Tensor"}
    path.write_text("add\n" * 10**5)
    with pytest.raises(FileError, match="larger than"):
        run._op_names(f"@{path}")


@pytest.mark.filterwarnings("ignore:gems registers no op")
def test_the_scripts_failure_is_the_commands(cli, script):
    script.write_text("raise SystemExit(5)")
    status, _, report = cli("run", "--only", "add", "--report", script)
    assert status == 5 and "gems served 0 of 0" in report
    script.write_text("1 / 0")
    status, _, error = cli("run", "--only", "add", script)
    assert status == 1 and "ZeroDivisionError" in error and "runpy" not in error
    assert cli("run", script.with_name("absent.py")).status == cli("run").status == 2


def test_info(cli, monkeypatch):
    monkeypatch.setenv("GEMS_VENDOR", "cpu")
    found = json.loads(cli("info", "--json").out)
    assert (found["vendor"], found["torch"]) == ("ARM", torch.__version__)
    assert (found["format"], found["version"]) == ("gems-info", 1)
    assert {"device", "compiler", "vector width", "SLEEF", "threads", "triton"} <= found.keys()
    monkeypatch.setenv("GEMS_VENDOR", "nobody")
    status, _, error = cli("info")
    assert status == 2 and "nvidia" in error


@pytest.mark.parametrize(("machine", "is_explained"), [("x86_64", True), ("aarch64", False)])
def test_info_says_why_an_x86_cpu_is_called_arm(cli, monkeypatch, machine, is_explained):
    monkeypatch.setattr(info, "describe", lambda: {"vendor": "ARM"})
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert ("ARM (gems' name for the CPU vendor" in cli("info").out) == is_explained
    assert json.loads(cli("info", "--json").out)["vendor"] == "ARM"


def test_the_demo_learns_as_stock_does(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--steps", "3", "--force"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train.py"), run_name="__main__")
    out = capsys.readouterr().out
    first, last, _, stock_last = map(float, re.findall(r" loss (\d\.\d+)", out))
    assert last < first - 0.5 and last == pytest.approx(stock_last, abs=1e-3)
    assert re.search(r"gems served [1-9]", out)
