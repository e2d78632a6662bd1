"""Each file that a release wrote opens whole. Where gems only writes a format, it still writes all of it."""

import dataclasses
import json
import tomllib
from fnmatch import fnmatch

import pytest
import torch

from benchmarks import results
from gems import debug
from gems.backends import defaults, tiles, tuned
from gems.backends.selection import selected_backend
from gems.dispatch.catalogue import operators_of
from gems.plugin import CPU
from gems.tools.cli import main
from gems.tools.lint import rules
from gems.tools.repair import cases

pytestmark = pytest.mark.quick


def plain(path):
    """The file as a general parser reads it."""
    return (tomllib if path.suffix == ".toml" else json).loads(path.read_text())


def part_like(stored, value):
    """`value` in JSON's terms, without the keys that a later version has added."""
    if dataclasses.is_dataclass(value):
        value = dataclasses.asdict(value)
    if isinstance(stored, dict) and isinstance(value, dict):
        return {key: part_like(stored[key], value[key]) for key in stored if key in value}
    if isinstance(stored, list) and isinstance(value, list | tuple) and len(stored) == len(value):
        return list(map(part_like, stored, value))
    return value


def vendor_with(folder):
    """A vendor that has these tables alone, and every feature that their rows ask for."""
    paths = [folder / "defaults.toml", *folder.glob("tiles/*.toml")]
    rows = [row for path in paths for key, table in plain(path).items() if key != "version" for row in table]
    features = frozenset(row["only_on"] for row in rows if "only_on" in row)
    return dataclasses.replace(CPU, tables=(folder,), features=lambda: features)


@pytest.mark.parametrize("folder", [".", "gpu"])
def test_tile_tables(release, folder):
    documents = map(plain, sorted((release / folder).glob("tiles/*.toml")))
    stored = {name: rows for document in documents for name, rows in document.items() if name != "version"}
    tables = tiles.tables_of(vendor_with(release / folder))
    assert "matmul" in stored and tables.keys() == stored.keys()
    for name, rows in stored.items():
        expected = [(row.pop("only_on", None), row.pop("when", {}), row) for row in rows]
        assert [(row.only_on, row.when, row.tiles) for row in tables[name]] == expected


@pytest.mark.parametrize("folder", [".", "gpu"])
def test_defaults(release, folder):
    stored = plain(release / folder / "defaults.toml")["rule"]
    operators = [(name, operator.family) for name, operator in operators_of(CPU).items()]
    for row, rule in zip(stored, defaults._rules(vendor_with(release / folder)), strict=True):
        ops = [glob if "." in glob else f"{glob}.*" for glob in row.pop("ops", ["*"])]
        families = row.pop("families", ["*"])
        assert [each for each in operators if rule.is_about(*each)] == [
            (name, family)
            for name, family in operators
            if any(fnmatch(name.lower(), glob.lower()) for glob in ops)
            and any(fnmatch(family, glob) for glob in families)
        ]
        assert rule.dtypes == {getattr(torch, name) for name in row.pop("dtypes", [])}
        assert (rule.serve, rule.only_on) == (row.pop("serve"), row.pop("only_on", None))
        assert rule.limits == row


def test_tuning_tables(release, monkeypatch):
    paths = sorted(release.glob("tuning*.json"))
    assert any(entry["tiles"] for path in paths for entry in plain(path)["entries"])
    for path in paths:
        stored = plain(path)["entries"]
        assert part_like(stored, tuned.read(path)) == stored
        monkeypatch.setenv("GEMS_TUNING_TABLE", str(path))
        for entry in stored:
            monkeypatch.setattr(tuned, "device_name", lambda backend, device=entry["device"]: device)
            chosen = tuned.adjust(CPU, entry["table"], entry["bucket"], entry["replaces"])
            assert chosen == entry["replaces"] | entry["tiles"]


def test_lint_rules(release):
    built_in, book = rules.load(), rules.load([release / "lint-rules.toml"])
    for row in plain(release / "lint-rules.toml")["rule"]:
        if "names" in row:
            row["names"] = tuple(name.replace("tl.", "triton.language.") for name in row["names"])
        known = built_in.rules.get(row["id"])
        assert book.rules[row["id"]] == (
            dataclasses.replace(known, **row) if known else rules.LintRule(**row)
        )


def test_solved_repairs(release):
    stored = plain(release / "repairs.json")["cases"]
    assert part_like(stored, cases.read(release / "repairs.json")) == stored != []


def test_benchmark_results(release):
    stored = plain(release / "benchmarks.json")
    del stored["format"], stored["version"]
    assert part_like(stored, results.load(release / "benchmarks.json")) == stored


def test_a_dump(release, tmp_path):
    debug.dump(torch.arange(6.0).view(2, 3) / 4, tmp_path / "dump.txt")
    assert (tmp_path / "dump.txt").read_text() == (release / "dump.txt").read_text()


def test_the_machine_description(release, capsys):
    assert main(["info", "--json"]) == 0
    stored, written = plain(release / "info.json"), json.loads(capsys.readouterr().out)
    assert (written["format"], written["version"]) == (stored["format"], stored["version"])
    only_for_cpus = set() if selected_backend().is_cpu else {"vector width", "SLEEF", "kernel cache"}
    assert stored.keys() - only_for_cpus <= written.keys()


def without_wording(report):
    """Texts for people may change, so only their type is kept."""
    if isinstance(report, list):
        return list(map(without_wording, report))
    if not isinstance(report, dict):
        return report
    texts = {"message", "title", "cause", "fix", "wrong", "right"}
    return {key: type(value) if key in texts else without_wording(value) for key, value in report.items()}


@pytest.mark.parametrize(
    ("command", "subject", "key"), [("lint", "linted.py", "findings"), ("explain", "block-index", "rules")]
)
def test_lint_reports(release, command, subject, key, capsys, monkeypatch):
    monkeypatch.chdir(release)
    main([command, subject, "--format", "json"])
    stored, written = plain(release / f"{command}-report.json"), json.loads(capsys.readouterr().out)
    known = {each["rule"] for each in stored[key]}
    written[key] = [each for each in written[key] if each["rule"] in known]  # A new rule may find more.
    assert without_wording(part_like(stored, written)) == without_wording(stored)
