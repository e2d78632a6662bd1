"""`gems lint FILE...`."""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator

from ...userfiles import FileError
from . import render, rules
from .findings import Finding, lint
from .source import read_python

REPORT_VERSION = 1


def add_rules_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rules", action="append", default=[], metavar="FILE", help="more rules, in TOML")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a Python file, or a folder of them")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--strict", action="store_true", help="exit with status 1 on warnings too")
    add_rules_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    book = rules.load(arguments.rules)
    paths = list(dict.fromkeys(file for path in arguments.paths for file in python_files(path)))
    findings: list[Finding] = []
    unread = []
    for path in paths:
        try:
            findings += lint(read_python(path), path, book)
        except FileError as error:
            unread.append(str(error))
            print(f"gems lint: {error}", file=sys.stderr)

    counts = Counter(finding.rule.severity for finding in findings)
    if arguments.format == "json":
        report = {"version": REPORT_VERSION, "findings": [*map(_as_json, findings)], "unread": unread}
        print(json.dumps(report, indent=1))
    else:
        for finding in findings:
            print(f"{finding}\n{render.advice(finding.rule)}\n")
        totals = {"error": counts["error"], "warning": counts["warning"], "file": len(paths) - len(unread)}
        print("{}, {} in {}".format(*(f"{n} {noun}{'s' * (n != 1)}" for noun, n in totals.items())))
    return 2 if unread else int(bool(counts["error"] or (arguments.strict and findings)))


def python_files(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    found = False
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(name for name in names if name.endswith(".py")):
            found = True
            yield os.path.join(folder, name)
    if not found:
        raise FileError(path, "the folder holds no Python files")


def _as_json(finding: Finding) -> dict[str, object]:
    place = {"file": finding.path, "line": finding.line, "column": finding.column}
    return {**place, "message": finding.message, **render.as_json(finding.rule)}
