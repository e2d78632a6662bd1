"""Solved cases, kept in a local file so that later prompts can show how a mistake was mended."""

import difflib
from dataclasses import asdict, dataclass
from pathlib import Path

from ... import userfiles
from .attempts import Attempt

FORMAT, VERSION = "gems-repair-cases", 1
_MOST_CASES = 200
_MOST_DIFF_CHARACTERS = 6000


@dataclass(frozen=True)
class Case:
    mistakes: list[str]
    error: str
    diff: str


def read(path: Path) -> list[Case]:
    if not path.exists():
        return []
    stored = userfiles.read_document(path, FORMAT, VERSION).get("cases")
    if not isinstance(stored, list):
        raise userfiles.FileError(path, '"cases" must be a list')
    cases = []
    for number, case in enumerate(stored, 1):
        match case:
            case {"mistakes": [*mistakes], "error": str(error), "diff": str(diff)}:
                cases.append(Case([str(mistake) for mistake in mistakes], error, diff))
            case _:
                raise userfiles.FileError(path, f'case {number} needs "mistakes", "error" and "diff"')
    return cases


def add(path: Path, broken: Attempt, mended: str) -> None:
    lines = difflib.unified_diff(broken.code.splitlines(), mended.splitlines(), "wrong", "right", lineterm="")
    case = Case(sorted(broken.mistakes), broken.summary, "\n".join(lines)[:_MOST_DIFF_CHARACTERS])
    cases = [*(other for other in read(path) if other != case), case][-_MOST_CASES:]
    userfiles.write_document(path, FORMAT, VERSION, {"cases": [asdict(case) for case in cases]})


def most_like(attempt: Attempt, cases: list[Case], count: int = 2) -> list[Case]:
    """Those that share the most mistakes with the attempt, the newest first."""

    def shared(case: Case) -> int:
        return len(attempt.mistakes.intersection(case.mistakes))

    return sorted(filter(shared, reversed(cases)), key=shared, reverse=True)[:count]
