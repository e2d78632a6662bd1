"""Judges one version of the code: lint, then compile and test in a subprocess."""

import os
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ...userfiles import UserError
from ..lint.findings import lint
from ..lint.rules import LintRule, Rulebook
from . import process, runner

_MOST_ERROR_CHARACTERS = 4000
# Frames of Python, of installed packages and of the runner say nothing about the kernel.
_FOREIGN_FRAME = re.compile(
    r'^  File "(?:<frozen [^"]*|[^"]*(?:/lib/python3[^"]*|repair/runner\.py))".*\n(?:    .*\n)*', re.MULTILINE
)
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception|Exit)\b.*", re.MULTILINE)


@dataclass(frozen=True)
class Attempt:
    code: str
    error: str = ""
    summary: str = ""
    rules: tuple[LintRule, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.error

    @property
    def mistakes(self) -> set[str]:
        """What makes two attempts' failures the same: the rules, or else the message less its figures."""
        return {rule.id for rule in self.rules} or {re.sub(r"\d+", "N", self.summary)}


@dataclass(frozen=True)
class Judge:
    original: Path
    check: Path
    book: Rulebook
    seconds: float

    def __call__(self, code: str) -> Attempt:
        findings = lint(code, self.original.name, self.book)
        report = "\n".join(map(str, findings))
        linted = [finding.rule for finding in findings]
        if errors := [finding for finding in findings if finding.rule.severity == "error"]:
            summary = str(errors[0]) + (f", and {len(errors) - 1} more" if errors[1:] else "")
            return Attempt(code, report, summary, tuple(dict.fromkeys(linted)))
        if (error := self._test(code)) is None:
            return Attempt(code)
        rules = tuple(dict.fromkeys(self.book.explain(error) + linted))
        summary = (_EXCEPTION.findall(error) or error.splitlines())[-1]
        if "CompilationError" in summary:  # Triton quotes the source, and gives the message under a caret.
            summary = (re.findall(r"^ *\^\n(\S.*)", error, re.MULTILINE) or [summary])[0]
        return Attempt(code, f"{report}\n{error}".strip(), summary, rules)

    def _test(self, code: str) -> str | None:
        with tempfile.TemporaryDirectory(prefix="gems-repair-") as folder:
            candidate, verdict = Path(folder, self.original.name), Path(folder, ".verdict")
            candidate.write_text(declared_as_utf8(code), encoding="utf-8")
            paths = map(str, (self.original, candidate, self.check, verdict))
            environment = {"GEMS_CHECK": "1", "PYTHONFAULTHANDLER": "1", **os.environ}
            finished = process.run(
                [sys.executable, "-m", runner.__name__, *paths], self.seconds, env=environment
            )
            outcome = verdict.read_text() if verdict.exists() else ""

        output = _FOREIGN_FRAME.sub("", finished.out + finished.err).replace(folder + os.sep, "").strip()
        if outcome == runner.NOT_IMPORTED:
            last = f" ({output.splitlines()[-1]})" if finished.failure and output else ""
            raise UserError(f"{self.check} ended without importing {self.original.stem}{last}")
        if outcome == runner.NO_TESTS:
            raise UserError(f"every test in {self.check} was skipped")
        if outcome == runner.PASSED and not finished.failure:
            return None
        ending = f"The check {finished.failure or 'stopped before its end'}."
        return f"{output[-_MOST_ERROR_CHARACTERS:]}\n{ending}".strip()


def declared_as_utf8(code: str) -> str:
    return re.sub(r"\A((?:#.*\n)?#.*?coding[:=]\s*)[-\w.]+", r"\1utf-8", code)
