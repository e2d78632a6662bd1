"""The rules' own examples: each wrong one is found, and each right one is clean, runs and is right."""

import cProfile
import runpy
import textwrap
import traceback
from pathlib import Path

import pytest
import torch

from gems.tools.lint import rules
from gems.tools.lint.findings import lint

from .triton_errors import IS_OLDER_TRITON

BOOK = rules.load()
DOCS = Path(__file__).parents[2] / "docs"

RESULTS = {
    "thread-index": "x",
    "block-index": "torch.arange(n)",
    "synchronisation": "x / x.sum()",
    "shared-memory": "x",
    "cuda-function": "x.exp().clamp(min=2)",
    "pointer-indexing": "x",
    "block-indexing": "x - x[0]",
    "arange-not-constant": "x",
    "arange-not-power-of-two": "x[:3].sum()",
    "missing-mask": "x",
    "host-function": "x.exp()",
    "power-operator": "x**2",
    "loop-exit": "x + n % 7",
    "launch-without-grid": "x",
    "cuda-only-kernel": "x[torch.arange(n) ^ 1]",
    "cuda-only-host": "x",
    "other-triton": "x",
    "unknown-name": "x.tanh() - x.mean()",
    "undefined-name": "x / n",
    "plain-global": "2.0",
    "not-python": "x * (x > 1)",
    "branch-on-block": "torch.where(x > 1, 2 * x, x)",
    "shape-mismatch": "6 * x",
    "type-changes-in-loop": "3 * x",
    "race": "x.sum() * (torch.arange(n) == 0)",
    "undefined-lanes": "x.sum()",
    "wrong-values": "x.min()",
    "integer-out-of-range": "-x",
    "method-of-constant": "torch.arange(n) * 256",
    "math-dtype": "x.half().float().exp()",
    "dot-dtypes": "F.pad(x.half().float(), (0, 56)).view(16, 16).sum(1).repeat_interleave(16)[:n]",
    "dot-shapes": "x @ x",
    "dot-accumulator": "F.pad(x, (0, 56)).view(16, 16).matrix_power(2).flatten()[:n]",
    "scaled-dot": "32",
    "mixed-signedness": "torch.arange(n)",
    "pointer-arithmetic": "x[torch.arange(n) // 2]",
    "operand-types": "x // 0.25",
    "not-a-pointer": "x",
    "constant-pointer": "1",
    "other-without-mask": "x",
    "mask-not-boolean": "x",
    "bad-axis": "x.sum()",
    "grid-axis": "x",
    "reshape-size": "x.max()",
    "block-too-large": "x.sum()",
    "join-and-split": "x.view(-1, 2).flip(1).flatten()",
    "sort-limits": "x.max()",
    "gather-index": "x[torch.arange(n) // 2]",
    "histogram-input": "x.int().bincount(minlength=n)",
    "bitcast-size": "x.view(torch.int32) >> 16",
    "unsupported-cast": "x.to(torch.float8_e5m2).int()",
    "atomic-dtype": "x.max() * (torch.arange(n) == 0)",
    "bad-option": "x",
    "hint-values": "torch.arange(n)",
    "block-pointer": "x",
    "descriptor-layout": "x",
    "descriptor-access": "x",
    "not-a-constant": "x + n % 7",
    "static-assertion": "x",
    "constexpr-reassigned": "128 * x",
    "loop-range": "x + 2",
    "condition-type": "x / 2",
    "unsupported-python": "2 * x",
    "unpacking": "x.max()",
    "not-a-tensor": "x",
    "no-such-method": "x - x.mean()",
    "call-arguments": "x.sum()",
    "print-prefix": "x",
    "noinline-block": "1",
    "outside-kernel": "x.exp()",
    "launch-arguments": "x",
    "argument-type": "x",
    "grid-type": "x",
}
# These wrong examples need not fail: they read what is undefined, or need several programs.
UNDEFINED = {"missing-mask", "undefined-lanes", "race"}


def program(example, where="kernel"):
    if where == "host":
        return BOOK.skeleton.rpartition("\n")[0] + f"\n{example}\n"
    if where == "import":
        return f"{example}\n{BOOK.skeleton}\n"
    return BOOK.skeleton.replace("    y = x\n", textwrap.indent(example, "    ") + "\n") + "\n"


def run_and_compare(text, result, folder):
    (folder / "example.py").write_text(text)
    names = runpy.run_path(str(folder / "example.py"))
    expected = torch.as_tensor(eval(result, names | {"F": torch.nn.functional})).float().expand(names["n"])
    torch.testing.assert_close(names["out"], expected)


@pytest.mark.parametrize("rule", BOOK.active, ids=lambda rule: rule.id)
def test_right_example(rule, tmp_path):
    text = program(rule.right, rule.where)
    assert lint(text, "example.py", BOOK) == []
    run_and_compare(text, RESULTS[rule.id], tmp_path)


@pytest.mark.quick
@pytest.mark.parametrize("rule", BOOK.active, ids=lambda rule: rule.id)
def test_lint_finds_wrong_example(rule):
    found = {finding.rule.id for finding in lint(program(rule.wrong, rule.where), "example.py", BOOK)}
    is_linted = rule.names or rule.patterns or rule.check or rule.id == "not-python"
    assert found == ({rule.id} if is_linted else set())


@pytest.mark.skipif(torch.cuda.is_available(), reason="the examples run on the CPU")
@pytest.mark.parametrize("name", [name for name in BOOK.rules if name not in UNDEFINED])
def test_explain_knows_the_real_error_of_wrong_example(name, tmp_path):
    if name == "block-pointer" and IS_OLDER_TRITON:
        pytest.skip("this Triton may still have block pointers")
    rule = BOOK.rules[name]
    with pytest.raises(Exception) as raised:
        run_and_compare(program(rule.wrong, rule.where), RESULTS[name], tmp_path)
    error = "".join(traceback.format_exception(raised.value))
    assert [match.id for match in BOOK.explain(error)][:1] == [name], error[-600:]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the examples run on the CPU")
@pytest.mark.parametrize("name", ["missing-mask", "undefined-lanes"])
def test_explain_knows_the_errors_of_checked_mode(name, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMS_CHECK", "1")
    with pytest.raises(RuntimeError) as raised:
        run_and_compare(program(BOOK.rules[name].wrong), RESULTS[name], tmp_path)
    assert [match.id for match in BOOK.explain(str(raised.value))] == [name]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the examples run on the CPU")
@pytest.mark.parametrize("line", ["y = x + x[r]", "y = x + tl.sum(x[:, None][r, :])", "y[r] = 1.0"])
def test_explain_knows_a_block_that_is_indexed_by_a_variable(line, tmp_path):
    with pytest.raises(Exception) as raised:
        run_and_compare(program(f"y = x\nfor r in range(n):\n    {line}"), "x", tmp_path)
    error = "".join(traceback.format_exception(raised.value))
    assert "block-indexing" in [match.id for match in BOOK.explain(error)], error[-600:]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("definition", "parameter", "is_wrong"),
    [
        ("N: tl.constexpr = 4", "", True),
        ("M = -2\nN = (M * 2, 'a')", "", True),
        ("N = 4\ndef host():\n    N = 5", "", True),
        ("M, N = 4, 8", "", True),
        ("N = float('-inf')", "", True),
        ("import math\nN = math.log2(math.e) / math.pi", "", True),
        ("M, N = 4, tl.constexpr(8)", "", False),
        ("N = choose()", "", False),
        ("N = 4", "N", False),
        ("N = 4\nN = tl.constexpr(N)", "", False),
        ("M = tl.constexpr(2)\nN = M * 2", "", False),
        ("N = tl.float32", "", False),
        ("M = 4\nN = tl.constexpr(M)", "size: tl.constexpr = M", False),
        ("import os\nos.environ['TRITON_ALLOW_NON_CONSTEXPR_GLOBALS'] = '1'\nN = 4", "", False),
    ],
)
def test_globals_that_a_kernel_reads(definition, parameter, is_wrong):
    text = f"{definition}\n@triton.jit\ndef kernel(p, {parameter}):\n    tl.store(p, N)\n"
    assert [each.rule.id for each in lint(text, "example.py", BOOK)] == ["plain-global"] * is_wrong


@pytest.mark.parametrize(
    ("name", "use", "findings"), [("k{0}", "", 2), ("k", "k[(1,)](p)", 2), ("k", "k(p)", 3)]
)
def test_the_work_grows_in_step_with_the_file(name, use, findings):
    book = rules.load()
    book.rules["mine"] = rules.LintRule("mine", *"abcde", patterns=("arange",))
    kernel = f"N{{0}} = 4\n@triton.jit\ndef {name}(p):\n    tl.arange(0, N{{0}}) + tl.program_id(0)\n{use}\n"

    def calls(kernels):
        with cProfile.Profile() as profile:
            assert (
                len(lint("".join(map(kernel.format, range(kernels))), "example.py", book))
                == findings * kernels
            )
        return sum(each.callcount for each in profile.getstats())

    calls(1)
    assert calls(200) < 2.05 * calls(100)


@pytest.mark.parametrize("line", ["tl.load(p + i)", "if n:\n        v{0} = i", "tl.load(p + i * {0})"])
def test_the_work_grows_in_step_with_a_kernel(line):
    head = "@triton.jit\ndef k(p, n, BLOCK: tl.constexpr):\n    i = tl.program_id(0) + tl.arange(0, BLOCK)\n"

    def calls(lines):
        with cProfile.Profile() as profile:
            lint(head + "".join(map(f"    {line}\n".format, range(lines))), "example.py", BOOK)
        return sum(each.callcount for each in profile.getstats())

    calls(1)
    assert calls(200) < 2.05 * calls(100)


@pytest.mark.quick
def test_a_number_too_long_to_print_is_bad_input(cli, tmp_path):
    huge, kernel, table = "0x" + "f" * 9000, tmp_path / "kernel.py", tmp_path / "rules.toml"
    for line in (f"y = tl.arange(0, {huge})", f"y = x[{huge}]"):
        kernel.write_text(program(line))
        status, _, error = cli("lint", kernel)
        assert status == 2 and "too many digits" in error
    for text in (f"version = {huge}", f"version = 1\n[[rule]]\nid = [{huge}]"):
        table.write_text(text)
        status, _, error = cli("lint", "--rules", table, kernel)
        assert status == 2 and "rules.toml: a number has too many digits" in error


@pytest.mark.parametrize("entry", BOOK.api.values(), ids=lambda entry: entry.id)
def test_quick_reference(entry, tmp_path):
    text = program(f"y = {entry.triton}")
    assert lint(text, "example.py", BOOK) == []
    run_and_compare(text, entry.torch, tmp_path)


@pytest.mark.parametrize(
    "option, page", [("--mistakes", "mistakes.md"), ("--reference", "triton-reference.md")]
)
def test_generated_pages_are_current(cli, option, page):
    assert (DOCS / page).read_text() == cli("explain", option).out, (
        f"run: gems explain {option} > docs/{page}"
    )
