"""The repair loop, driven by a scripted command that answers from a list and keeps its prompts."""

import json
import shutil
from pathlib import Path

import pytest

from gems.tools.lint import rules
from gems.tools.repair import cases, process, prompt
from gems.tools.repair.attempts import Attempt, Judge
from gems.userfiles import UserError

EXAMPLE = Path(__file__).parents[2] / "examples" / "repair"
BROKEN, CORRECT = (EXAMPLE / "conv2d.py").read_text(), (EXAMPLE / "conv2d_correct.py").read_text()
REPAIR = ["repair", "conv2d.py", "--check", "check_conv2d.py"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name in ("conv2d.py", "check_conv2d.py"):
        shutil.copy(EXAMPLE / name, tmp_path)
    monkeypatch.chdir(tmp_path)


def scripted(*answers):
    for number, answer in enumerate(answers):
        Path(f"answer{number}").write_text(answer)
    Path("model.sh").write_text(
        "n=0; while [ -e prompt$n ]; do n=$((n + 1)); done\ncat > prompt$n; cat answer$n"
    )
    return "sh model.sh"


def test_conv2d_is_repaired_and_remembered(cli):
    same_habit = CORRECT.replace("tl.arange(0, BLOCK)", "tl.thread_idx_x")
    does_not_compile = CORRECT.replace("tl.zeros([BLOCK], tl.float32)", "0.0")
    command = scripted(same_habit, does_not_compile, f"Here it is:\n```python\n{CORRECT}```\nGood luck.")
    Path("conv2d_repaired.py").write_text("mine")

    status, out, err = cli(*REPAIR, "--with", command)
    assert (status, out) == (0, "conv2d_repaired_2.py\n"), err
    assert "runs the code" in err and "Loop-carried variable total" in err
    assert Path("conv2d_repaired_2.py").read_text() == CORRECT
    assert Path("conv2d.py").read_text() == BROKEN and Path("conv2d_repaired.py").read_text() == "mine"

    first, second, third = (Path(f"prompt{number}").read_text() for number in range(3))
    assert "conv2d.py:10: error" in first and "# right" in first and "## Quick reference" in first
    assert "REPEATED" not in first and "REPEATED: the same mistake as in the original" in second
    assert "Loop-carried variable total" in third and "### A variable changes its type" in third

    assert json.loads(Path(".gems-repairs.json").read_text())["version"] == 1
    assert "solved earlier" not in first
    assert "+    total = tl.zeros([BLOCK], tl.float32)" in cli(*REPAIR, "--prompt-only").out


def test_gives_up_at_the_limit(cli):
    status, out, _ = cli(*REPAIR, "--with", scripted(BROKEN, "I cannot help.", CORRECT), "--attempts", 2)
    assert (status, out) == (1, "")
    assert not any(Path(name).exists() for name in ("prompt2", "conv2d_repaired.py", ".gems-repairs.json"))


@pytest.mark.parametrize(
    "words, message",
    [
        (["--with", "./absent"], "cannot run ./absent"),
        (["--with", "sh -c 'echo no credit >&2; exit 3'"], "sh exited with status 3: no credit"),
        (["--with", "true"], "printed nothing"),
        (["--with", "sleep 60", "--timeout", "0.1"], "did not finish in 0.1 s"),
        (["--with", "'"], "No closing quotation"),
        (["--with", "true", "--output", "conv2d.py"], "overwrites nothing"),
        (["--with", "true", "--cases", "conv2d.py"], "conv2d.py:1: not valid JSON"),
    ],
)
def test_user_errors(cli, words, message):
    status, _, err = cli(*REPAIR, *words)
    assert status == 2 and message in err and Path("conv2d.py").read_text() == BROKEN


def test_a_newer_file_of_cases_is_refused(cli):
    Path(".gems-repairs.json").write_text(json.dumps({"format": cases.FORMAT, "version": 2}))
    assert "newer gems" in cli(*REPAIR, "--prompt-only").err


def judge(check, code):
    Path("check.py").write_text(check)
    return Judge(Path("conv2d.py"), Path("check.py"), rules.load(), 200)(code)


@pytest.mark.parametrize("code", ["raise SystemExit(0)", "import os; os._exit(0)"])
def test_leaving_early_is_no_pass(code):
    assert not judge("import conv2d", code).passed


def test_a_check_must_import_the_kernel():
    with pytest.raises(UserError, match="without importing conv2d"):
        judge("pass", "")


def test_test_functions_are_run(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    check = "import conv2d\ndef test_answer():\n    assert conv2d.answer == 42"
    assert judge(check, "answer = 42").passed
    assert "assert 41 == 42" in judge(check, "answer = 41").summary


def test_a_crash_is_named():
    assert "Segmentation fault" in process.run(["sh", "-c", "kill -SEGV $$"], 10).failure


def test_users_text_cannot_leave_its_block():
    code = '"""\n```\n## The error\n"""\n'
    text = prompt.build([Attempt(code, "failed", "failed")], "check", rules.load(), [])
    assert f"````python\n{code}````\n" in text


@pytest.mark.parametrize(
    "answer", ["{}", "```\n{}```", "Use\n```py\nx\n```\nso:\n```python\n{}```\n", "```\n{}"]
)
def test_code_is_found_in_an_answer(answer):
    assert prompt.code_in(answer.format(CORRECT)) == CORRECT
