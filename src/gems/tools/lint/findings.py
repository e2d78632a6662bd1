"""Applies rules to a file."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import translate
from functools import cache

from ...userfiles import FileError
from .checks import CHECKS
from .rules import LintRule, Rulebook
from .source import USUAL_IMPORTS, Source

_IGNORE = re.compile(r"#\s*gems:\s*ignore\[([^\]#]*)\]")
_LONGEST_QUOTE = 120


@dataclass(frozen=True)
class Finding:
    path: str
    line: int
    column: int
    message: str
    rule: LintRule

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.rule.severity}: {self.message} [{self.rule.id}]"


def lint(text: str, path: str, book: Rulebook) -> list[Finding]:
    """At most one finding for each piece of code, and one for each rule on a line."""
    try:
        matches = list(_matches(Source(text), book))
    except SyntaxError as error:
        matches = list(_matches_in_broken_file(text, book))
        matches += [(book.rules["not-python"], error.lineno or 1, max((error.offset or 1) - 1, 0), error.msg)]
    except (RecursionError, MemoryError):
        raise FileError(path, "the code is nested too deeply to analyse") from None
    except ValueError as error:
        if "integer string conversion" not in str(error):  # Python reads longer numbers than it will print.
            raise
        raise FileError(path, "the code has a number with too many digits to analyse") from None

    lines = [*text.split("\n"), ""]
    ignored = [set(re.split(r"[\s,]+", ",".join(_IGNORE.findall(line)))) for line in lines]
    places = set()
    findings: dict[tuple[int, str], Finding] = {}
    for rule, line, column, detail in matches:
        if (line, column) not in places:
            places.add((line, column))
            if rule.id not in ignored[min(line, len(lines)) - 1] and rule.severity != "off":
                finding = Finding(path, line, column + 1, f"{rule.title}: {detail}", rule)
                findings.setdefault((line, rule.id), finding)
    return sorted(findings.values(), key=lambda finding: (finding.line, finding.column))


def _matches(source: Source, book: Rulebook) -> Iterator[tuple[LintRule, int, int, str]]:
    full_names = dict(source.references)
    for rule in book.active:
        if rule.check:
            faults = list(CHECKS[rule.check](source))
        else:
            faults = [(node, "") for node in full_names] if rule.names else []
        if rule.names:
            faults = [fault for fault in faults if _has_name(rule, full_names.get(fault[0], ""))]
        faults += [(node, f"`{text}`") for node, text in _pattern_matches(source, rule)]
        for node, detail in sorted(faults, key=lambda fault: _place(fault[0])):
            if _applies(source, rule, node):
                yield rule, *_place(node), detail or f"`{_shortened(ast.unparse(node))}`"


def _applies(source: Source, rule: LintRule, node: ast.AST) -> bool:
    in_kernel = node in source.kernel_nodes
    is_in_place = {
        "kernel": in_kernel,
        "host": not in_kernel and bool(source.kernels),
        "import": isinstance(node, ast.alias),
        "anywhere": True,
    }[rule.where]
    if is_in_place and rule.unless:
        return not source.is_tried(node) and not source.has_condition(node, rule.unless)
    return is_in_place


def _pattern_matches(source: Source, rule: LintRule) -> Iterator[tuple[ast.AST, str]]:
    """Each match, with the innermost node around its start."""
    for number, line in enumerate(source.code_lines if rule.patterns else (), 1):
        for match in filter(None, (re.search(pattern, line) for pattern in rule.patterns)):
            place = (number, len(line[: match.start()].encode()))
            around = [
                node
                for node in source.nodes_by_line.get(number, ())
                if _place(node) <= place < (node.end_lineno or 0, node.end_col_offset or 0)
            ]
            # A match that starts inside a string is prose, or code in another language.
            if around and not (isinstance(around[-1], ast.Constant) and _place(around[-1]) < place):
                yield around[-1], _shortened(match[0].strip())


def _matches_in_broken_file(text: str, book: Rulebook) -> Iterator[tuple[LintRule, int, int, str]]:
    """CUDA's own syntax is not Python, so its habits are looked for word by word."""
    rules = [rule for rule in book.active if rule.severity == "error" and not rule.check]
    for number, line in enumerate(text.split("\n"), 1):
        for word in re.finditer(r"[A-Za-z_][\w.]*", line.partition("#")[0]):
            root, dot, rest = word[0].partition(".")
            for rule in rules:
                is_placed = rule.where == "anywhere" or root not in ("torch", "np", "numpy")
                if is_placed and _has_name(rule, USUAL_IMPORTS.get(root, root) + dot + rest):
                    yield rule, number, word.start(), f"`{_shortened(word[0])}`"


def _has_name(rule: LintRule, full_name: str) -> bool:
    return bool(rule.names and _any_of(rule.names).match(full_name))


@cache
def _any_of(globs: tuple[str, ...]) -> re.Pattern[str]:
    """Matches the names, and their attributes."""
    return re.compile("|".join(translate(glob + tail) for glob in globs for tail in ("", ".*")))


def _place(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 1), getattr(node, "col_offset", 0)


def _shortened(code: str) -> str:
    code = code.partition("\n")[0]
    return code if len(code) <= _LONGEST_QUOTE else code[:_LONGEST_QUOTE] + "..."
