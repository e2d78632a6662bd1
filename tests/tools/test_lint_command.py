import contextlib
import importlib.util
import io
import json
import random
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import gems
from gems.tools.lint import rules
from gems.tools.lint.command import python_files
from gems.tools.lint.findings import lint
from gems.tools.lint.source import read_python
from gems.userfiles import FileError

BOOK = rules.load()
HEAD = """\
import triton
import triton.language as tl
@triton.jit
def kernel(x_ptr, y, n, strides, BLOCK: tl.constexpr, D: tl.constexpr):
    pid = tl.program_id(0)
    i = pid * BLOCK + tl.arange(0, BLOCK)
"""
HABIT = HEAD + "    tl.syncthreads()\n"
OWN_RULE = """\
version = 1

[[rule]]
id = "no-print"
title = "A print was left in"
names = ["tl.device_print"]
errors = ["printf buffer"]
cause = "It is slow."
fix = "Remove it."
wrong = 'tl.device_print("x", x)'
right = "pass"
"""


def found(text):
    return [finding.rule.id for finding in lint(text, "k.py", BOOK)]


def kernel(body):
    return HEAD + textwrap.indent(body, "    ") + "\n"


@pytest.mark.parametrize(
    "body, rule",
    [
        ("t = threadIdx.x", "thread-index"),
        ("__syncthreads()", "synchronisation"),
        ("y[i] = 1.0", "pointer-indexing"),
        ("v = y[pid, 0]", "pointer-indexing"),
        ("v = x_ptr[0]", "pointer-indexing"),
        ("for k in range(n):\n    v = y[k]", "pointer-indexing"),
        ("v = i[1:3]", "block-indexing"),
        ("v = tl.arange(pid * BLOCK, (pid + 1) * BLOCK)", "arange-not-constant"),
        ("v = tl.arange(start=0, end=n)", "arange-not-constant"),
        ("half = BLOCK // 2\nv = tl.arange(0, half)", "arange-not-constant"),
        ("v = tl.arange(1, 16)", "arange-not-power-of-two"),
        ("v = tl.arange(4, 4)", "arange-not-power-of-two"),
        ("K: tl.constexpr = 3\nv = tl.arange(0, K * K)", "arange-not-power-of-two"),
        ("tl.store(y + i, 0)", "missing-mask"),
        ("c = tl.arange(0, D)\ntl.store(y + c, tl.load(x_ptr + c, c < n))", "missing-mask"),
        ("c = tl.arange(0, D)\nforgotten = c < n\ntl.store(y + c, 0)", "missing-mask"),
        ("v = tl.math.no_such(i)", "unknown-name"),
        ("v = triton.language.float23", "unknown-name"),
    ],
)
def test_finds(body, rule):
    assert found(kernel(body)) == [rule]


@pytest.mark.parametrize(
    "body",
    [
        "v = tl.load(x_ptr + pid)",
        "tl.store(y + i, tl.load(x_ptr + i % n), mask=i < n)",
        "tl.store(y + i, tl.load(x_ptr + tl.minimum(i, n - 1)), i < n)",
        "tl.store(y + pid * D + tl.arange(0, D), 0)",
        "if n % BLOCK == 0:\n    tl.store(y + i, 0)\nelse:\n    tl.store(y + i, 0, i < n)",
        "v = tl.arange(0, BLOCK // 2 * D) + tl.arange(3, 7)",
        "HALF: tl.constexpr = BLOCK // 2\nv = tl.arange(0, HALF) + tl.arange(0, i.shape[0])",
        "for d in tl.static_range(D):\n    v = strides[d] + strides[0]",
        "v = i[:, None] + i[None, :]",
        "blockDim = 4\nv = blockDim",
        "v = 1  # tl.syncthreads(), then break",
        '"""Unlike threadIdx, it cannot\nbreak\n"""',
        "if hasattr(tl, 'novelty'):\n    v = tl.novelty(i)",
        "v = 2**D",
        "tl.store(y + i, 0)  # gems: ignore[missing-mask]",
    ],
)
def test_leaves_alone(body):
    assert found(kernel(body)) == []


@pytest.mark.parametrize(
    "text, expected",
    [
        (HEAD + "kernel[(1,)](0, 0, 0, 0, BLOCK=100, D=3)", ["arange-not-power-of-two"]),
        (HEAD + "N = 96\nkernel[(1,)](0, 0, 0, 0, N, 3)", ["arange-not-power-of-two"]),
        (
            HEAD.replace("@", "@triton.autotune([triton.Config({'BLOCK': 48})], [])\n@"),
            ["arange-not-power-of-two"],
        ),
        (HABIT.replace("tl", "lang"), ["synchronisation"]),
        (HABIT.split("\n", 2)[2], ["synchronisation"]),
        (
            kernel("__shared__ float tile[16];\nt = threadIdx.x"),
            ["shared-memory", "not-python", "thread-index"],
        ),
        (HEAD + "y = f().cuda()\nif y.device.type == 'cuda':\n    y.cuda()", ["cuda-only-host"]),
        ("from triton.language import novelty\nnovelty()", ["unknown-name"]),
        ("try:\n    from triton.language import novelty\nexcept ImportError:\n    pass", []),
        ("@triton.jit\ndef helper(size):\n    return tl.arange(0, size)", []),
        ("from numba import cuda\n@cuda.jit\ndef f(x):\n    x[cuda.threadIdx.x] = 0", []),
    ],
)
def test_whole_files(text, expected):
    assert found(text) == expected


def lint_kernels_under(folder):
    texts = {path: read_python(path) for path in python_files(str(folder))}
    with_kernels = {path: text for path, text in texts.items() if "triton.jit" in text}
    assert with_kernels
    return [finding for path, text in with_kernels.items() for finding in lint(text, path, BOOK)]


def test_no_finding_on_our_own_kernels():
    assert [str(finding) for finding in lint_kernels_under(Path(gems.__file__).parent)] == []


def test_no_error_on_ligers_kernels():
    liger = importlib.util.find_spec("liger_kernel") or pytest.skip("needs liger-kernel")
    findings = lint_kernels_under(Path(liger.origin).parent)
    assert [str(finding) for finding in findings if finding.rule.severity == "error"] == []


def test_no_false_error_on_torchs_kernels():
    folder = Path(torch.__file__).parent
    files = [folder / "sparse/_triton_ops.py", folder / "_inductor/runtime/triton_helpers.py"]
    findings = [finding for path in files for finding in lint(read_python(path), str(path), BOOK)]
    assert [str(finding) for finding in findings if finding.rule.severity == "error"] == []


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text, encoding="utf-8"):
        Path(name).write_bytes(text.encode(encoding))
        return name

    return write


@pytest.mark.quick
def test_text_and_json(cli, file):
    path = file("k.py", HABIT + "open('ran', 'w')\n")
    status, out, _ = cli("lint", path)
    assert status == 1 and out.startswith("k.py:7: error: Triton has no syncthreads: `tl.syncthreads`")
    assert all(f"\n  {label}:" in out for label in ("cause", "fix", "wrong", "right"))
    (finding,) = json.loads(cli("lint", "--format", "json", ".").out)["findings"]
    assert (finding["file"], finding["line"], finding["rule"]) == ("./k.py", 7, "synchronisation")
    assert not Path("ran").exists()


def test_exit_statuses(cli, file):
    warned = file("w.py", kernel("tl.store(y + i, 0)"))
    assert [cli("lint", warned).status, cli("lint", "--strict", warned).status] == [0, 1]
    status, out, err = cli("lint", "absent.py", warned)
    assert status == 2 and "absent.py: No such file" in err and "w.py:7" in out
    assert cli("lint", file("deep.py", "x = " + "1 + " * 50_000 + "1")).status == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_encodings(cli, file, encoding):
    first = "# coding: latin-1" if encoding == "latin-1" else "#"
    text = f"{first}\n# é\n{HABIT}".replace("\n", "\r\n")
    assert cli("lint", file("k.py", text, encoding)).out.startswith("k.py:9: error: Triton has no sync")


def test_users_add_and_change_rules(cli, file):
    mine = file("mine.toml", OWN_RULE + '[[rule]]\nid = "Synchronisation"\nseverity = "Warning"\n')
    out = cli("lint", "--rules", mine, file("k.py", HABIT + "    tl.device_print('i', i)\n")).out
    assert "k.py:7: warning" in out and "k.py:8: error: A print was left in" in out
    assert "[no-print]" in cli("explain", "--rules", mine, "the printf buffer is full").out


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("version = 1", "version = 2", "version 2"),
        ("title", "titel", "mine.toml:3: rule 1: unknown field 'titel'; did you mean 'title'?"),
        ('fix = "Remove it."', "", "mine.toml:3: rule 1: needs fix"),
        ("printf buffer", "(", "not a regular expression"),
        ("printf buffer", "a*", "matches the empty string"),
        ('"It is slow."', "3", "cause must be a string"),
        ("[[rule]]", "[rule]", "start each rule with"),
        ('"pass"', '"pass', "mine.toml:11: not valid TOML"),
    ],
)
def test_bad_rule_files(cli, file, old, new, message):
    status, _, err = cli("lint", "--rules", file("mine.toml", OWN_RULE.replace(old, new)), file("k.py", HEAD))
    assert status == 2 and message in err


def test_explain_takes_text_file_stdin_or_id(cli, file, monkeypatch):
    error = "ValueError: arange's range must be a power of 2"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(error.encode("utf-16"))))
    typeset = error.replace("'", "\N{RIGHT SINGLE QUOTATION MARK}").replace(" ", "\N{NO-BREAK SPACE}")
    for words in ([error], [typeset], [file("log", error)], [], ["arange-not-power-of-two"]):
        status, out, _ = cli("explain", *words)
        assert status == 0 and "next_power_of_2" in out
    assert cli("explain", "all is well").status == 1


def mutations(text, pieces, count):
    generator = random.Random(0)
    for _ in range(count):
        words = text.split(" ")
        for _ in range(generator.randint(1, 3)):
            words[generator.randrange(len(words))] = generator.choice([*pieces, generator.choice(words)])
        yield " ".join(words)


def test_fuzzed_kernels_give_findings():
    text = kernel(
        "v = tl.load( x_ptr + i , mask = i < n ) ; w = tl.arange( 0 , 4 * 2 ) [ None ] ; y [ i ] = v"
    )
    pieces = [
        "",
        "*y",
        "**y",
        "tl.arange()",
        "tl.load()",
        "(lambda: i)",
        "[k for k in i]",
        "//",
        "0",
        "\n",
        "é",
    ]
    seen = {rule for mutant in mutations(text, pieces, 600) for rule in found(mutant)}
    assert {"not-python", "pointer-indexing", "undefined-name"} <= seen


def test_fuzzed_rule_files_load_or_are_refused(file, monkeypatch):
    monkeypatch.setattr(rules, "BUILT_IN", [])
    text = (
        OWN_RULE.replace("\n", " \n ").replace("It is slow.", "Slow").replace("A print was left in", "Print")
    )
    pieces = ["", "1", "[]", "[1]", "{}", '""', '"["', '["*"]', "id", "check", "patterns", "where", "[[api]]"]
    for mutant in mutations(text, pieces, 400):
        with contextlib.suppress(FileError):
            lint(HABIT, "k.py", rules.load([file("mine.toml", mutant)]))
