"""The files that a plug-in writes by hand."""

import contextlib
import random
from dataclasses import replace

import pytest
import torch

from gems.backends import defaults, tiles
from gems.backends.cpu import CPU
from gems.dispatch.catalogue import operators_of
from gems.dispatch.entry import make_entry
from gems.dispatch.planning import Planning
from gems.userfiles import FileError

pytestmark = pytest.mark.quick

TILES = (
    '[[mine]]\nonly_on = "wide"\nwhen = { layout = "flat", m = [2, inf] }\nBLOCK = 64\n[[mine]]\nBLOCK = 8\n'
)
RULES = '[[rule]]\nops = ["mul.*"]\nonly_on = "wide"\ndtypes = ["float16"]\nfewer_than = 10\nserve = false\n'


@pytest.fixture
def vendor(tmp_path):
    def with_files(table=TILES, rules=RULES):
        (tmp_path / "tiles").mkdir(exist_ok=True)
        (tmp_path / "tiles" / "mine.toml").write_bytes(table.encode())
        (tmp_path / "defaults.toml").write_bytes(rules.encode())
        return replace(CPU, tables=(str(tmp_path),), features=lambda: frozenset({"wide"}))

    return with_files


def answers(backend):
    blocks = [tiles.look_up(backend, "mine", {"layout": "flat", "m": m})["BLOCK"] for m in (1, 2)]
    calls = [("mul.Tensor", torch.half, 9), ("mul.Tensor", torch.half, 10), ("mul.Tensor", torch.float, 9)]
    return blocks, [
        next(
            rule.serve
            for rule in defaults.rules_for(backend, name, "pointwise")
            if rule.fits(defaults.Facts(dtype, size))
        )
        for name, dtype, size in [*calls, ("multinomial.default", torch.half, 9)]
    ]


SAME = {
    "clean": lambda text: text,
    "version": lambda text: f"version = 1\n{text}",
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
    "case": lambda text: text.replace("wide", "WIDE").replace("flat", "Flat").replace("mul", "Mul"),
    "bare name": lambda text: text.replace('["mul.*"]', '"mul"').replace("float16", "torch.half"),
}


@pytest.mark.parametrize("change", SAME)
def test_other_spellings_mean_the_same(vendor, change):
    assert answers(vendor(SAME[change](TILES), SAME[change](RULES))) == ([8, 64], [False, True, True, True])


@pytest.mark.parametrize(
    "file, text, message",
    [
        ("table", "version = 2", "mine.toml: the file has version 2.*newer gems"),
        ("table", "[mine]\nBLOCK = 8", r"with the line \[\[mine\]\]"),
        ("table", "[[mine]]\nBLOCK 8", "mine.toml:2: not valid TOML"),
        ("table", "[[mine]]\n[[mine]]\nBLOCK = -8", "mine.toml:2: mine 2: BLOCK must be"),
        ("table", "[[mine]]\nBLOCK = '8'", "without quotes"),
        ("table", "[[mine]]\nBLOCK = ''", "mine.toml:1: mine 1: BLOCK is empty"),
        ("table", "[[mine]]\nversion = 2", "belongs above"),
        ("table", "[[mine]]\nOnly_On = 'wide'", "lower case"),
        ("table", "[[mine]]\nonly_on = ['wide']", "one feature"),
        ("table", "[[mine]]\nwhen = { m = [9, 1] }", "m in `when` must be"),
        ("rules", "version = 3", "defaults.toml: the file has version 3"),
        ("rules", "only_on = 3", "only_on must be a list"),
        ("rules", "[[rule]]\nserve = true\nwhen = { thread = 1 }", "did you mean 'threads'"),
        ("rules", "[[rule]]\nserve = true\nwhen = { m = 'many' }", "m in `when` must be a number"),
        ("rules", "[[rule]]\nserve = true\nwhen = { layout = [1, 2] }", "layout in `when` must be text"),
        ("rules", "[[rules]]", "did you mean 'rule'"),
        ("rules", "\n[[rule]]\nops = ['mm']", "defaults.toml:2: rule 1: needs `serve"),
        ("rules", "[[rule]]\nserve = true\nop = 'mm'", "did you mean 'ops'"),
        ("rules", "[[rule]]\nserve = true\nops = []", "one or more"),
        ("rules", "[[rule]]\nserve = true\ndtypes = ['bf16']", "unknown dtype 'bf16'"),
        ("rules", "[[rule]]\nserve = true\nfewer_than = '9'", "whole number"),
    ],
)
def test_errors_name_file_line_and_cause(vendor, file, text, message):
    with pytest.raises(FileError, match=message):
        answers(vendor(**{file: text}))


def test_a_condition_on_no_fact_and_a_missing_folder(vendor, tmp_path):
    with pytest.raises(LookupError, match="`when` in the table mine"):
        answers(vendor("[[mine]]\nwhen = { n = 1 }"))
    with pytest.raises(FileError, match="no such folder"):
        answers(replace(CPU, tables=(tmp_path / "absent",)))


def test_noise_raises_only_file_errors(vendor):
    generator = random.Random(0)
    values = "1 -1 1.5 nan true '' 'a' [] [1] [1,2] [[1]] {} {m={}}".split()

    def spoilt(text):
        lines = text.splitlines()
        k = generator.randrange(len(lines))
        lines[k] = f"{lines[k].split(' = ')[0].strip('[]')} = {generator.choice(values)}"
        return "\n".join(lines)

    for _ in range(150):
        backend = vendor(spoilt(TILES), spoilt(RULES))
        with contextlib.suppress(FileError):
            tiles.tables_of(backend)
        with contextlib.suppress(FileError):
            defaults.rules_for(backend, "mul.Tensor", "pointwise")


@pytest.mark.parametrize("limit", ["fewer_products_than = 24", "fewer_rows_than = 3"])
def test_a_rule_limits_the_size_of_a_matrix_product(vendor, limit):
    backend = vendor(rules=f"[[rule]]\n{limit}\nserve = true\n[[rule]]\nserve = false")
    rules = defaults.rules_for(backend, "addmm.default", "blas")
    entry = make_entry(
        Planning(operators_of(CPU)["addmm.default"], CPU, lambda _: rules), lambda reason, *values: reason
    )
    assert entry(torch.ones(3), torch.ones(2, 3), torch.ones(3, 3)).tolist() == [[4] * 3] * 2
    assert entry(torch.ones(3), torch.ones(3, 3), torch.ones(3, 3)) == "stock is faster"


def test_a_rule_leaves_short_rows_to_stock(vendor):
    backend = vendor(rules="[[rule]]\nshorter_than = 3\nserve = false")
    rules = defaults.rules_for(backend, "neg.default", "pointwise")
    entry = make_entry(
        Planning(operators_of(CPU)["neg.default"], CPU, lambda _: rules), lambda reason, *values: reason
    )
    assert entry(torch.ones(1, 3)).tolist() == [[-1] * 3]
    assert entry(torch.ones(9, 2)) == "stock is faster"


def test_a_rule_picks_layers_with_an_odd_number_of_outputs(vendor):
    backend = vendor(rules="[[rule]]\nless_aligned_than = 8\nserve = true\n[[rule]]\nserve = false")
    rules = defaults.rules_for(backend, "mm.default", "blas")
    entry = make_entry(
        Planning(operators_of(CPU)["mm.default"], CPU, lambda _: rules), lambda reason, *values: reason
    )
    x = torch.ones(1, 16)
    assert entry(x, torch.ones(12, 16).T).tolist() == [[16] * 12]
    assert entry(x, torch.ones(8, 16).T) == entry(x, torch.ones(16, 12)) == "stock is faster"
