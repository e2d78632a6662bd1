"""Rules and the quick reference, read from this folder's TOML files and from users' own."""

import dataclasses
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ... import userfiles
from ...userfiles import FileError, StrPath
from ...usertables import parse_tables, require_keys, require_known
from .checks import CHECKS

VERSION = 1
BUILT_IN = [Path(__file__).with_name(name) for name in ("errors.toml", "rules.toml", "api.toml")]
_TYPESET = str.maketrans("\u00a0\u2018\u2019\u201c\u201d\u2013", " ''\"\"-")


@dataclass(frozen=True)
class LintRule:
    """docs/lint.md describes the fields."""

    id: str
    title: str
    cause: str
    fix: str
    wrong: str
    right: str
    severity: str = "error"
    where: str = "kernel"
    names: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    check: str = ""
    unless: str = ""
    errors: tuple[str, ...] = ()


@dataclass(frozen=True)
class Entry:
    """A line of the quick reference."""

    id: str
    triton: str
    torch: str
    note: str = ""


@dataclass
class Rulebook:
    skeleton: str = ""
    rules: dict[str, LintRule] = field(default_factory=dict)
    api: dict[str, Entry] = field(default_factory=dict)

    @property
    def active(self) -> list[LintRule]:
        return [rule for rule in self.rules.values() if rule.severity != "off"]

    def explain(self, error: str) -> list[LintRule]:
        """The rules that recognise an error message, which may come from a terminal, pytest or a web page."""
        error = re.sub(r"\x1b\[[\d;]*m", "", error).translate(_TYPESET)
        error = "\n".join(re.sub("^E +", "", line.rstrip()) for line in error.split("\n"))
        return [rule for rule in self.active if any(re.search(pattern, error) for pattern in rule.errors)]


_CHOICES = {
    "severity": ("error", "warning", "off"),
    "where": ("kernel", "host", "import", "anywhere"),
    "check": ("", *CHECKS),
}


def load(paths: Iterable[StrPath] = ()) -> Rulebook:
    """The built-in rules, with each file's on top. A known id changes only the fields given."""
    book = Rulebook()
    for path in [*BUILT_IN, *paths]:
        document = userfiles.read_toml(path, max_bytes=2**20)
        userfiles.check_version(document, path, VERSION)
        require_keys(path, document, ("version", "skeleton", "rule", "api"))
        try:
            book.skeleton = _value("skeleton", document.get("skeleton", book.skeleton), str)
        except ValueError as error:
            raise FileError(path, str(error)) from None
        known = book.rules.keys()
        added = _read_tables(path, document, "rule", LintRule, book.rules)
        # New rules go first, because the first rule to match a piece of code is the one reported.
        book.rules = {name: rule for name, rule in added.items() if name not in known} | book.rules | added
        book.api |= _read_tables(path, document, "api", Entry, book.api)
    return book


def _read_tables(path: StrPath, document: dict[str, Any], key: str, kind: type, known: dict) -> dict:
    items: dict[str, Any] = {}

    def add(table: dict[str, Any]) -> None:
        item = _build(kind, table, known)
        if items.setdefault(item.id, item) is not item:
            raise ValueError(f"the id {item.id!r} appears twice")

    parse_tables(path, document, key, add)
    return items


def _build(kind: type, table: dict[str, Any], known: dict) -> Any:
    fields = {f.name: f for f in dataclasses.fields(kind)}
    require_known(table, fields, "field")
    given = {name: _value(name, value, fields[name].type) for name, value in table.items()}
    if given.get("id") in known:
        return dataclasses.replace(known[given["id"]], **given)
    if missing := [n for n, f in fields.items() if f.default is dataclasses.MISSING and not given.get(n)]:
        raise ValueError(f"needs {', '.join(missing)}")
    if kind is LintRule and not any(given.get(name) for name in ("names", "patterns", "check", "errors")):
        raise ValueError("would match nothing: give it names, patterns, check or errors")
    return kind(**given)


def _value(name: str, value: Any, type_: Any) -> Any:
    texts = value if isinstance(value, list) and type_ is not str else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{name} must be {'a string' if type_ is str else 'a list of strings'}")
    if name in ("patterns", "errors", "unless"):
        for text in texts:
            _require_regex(name, text)
    elif name == "names":
        texts = [re.sub(r"^tl\.", "triton.language.", text.strip()) for text in texts]
    elif name in ("id", *_CHOICES):
        texts = [value.strip().lower()]
        if name != "id":
            require_known(texts, _CHOICES[name], name)
        elif not re.fullmatch(r"[\w-]+", texts[0]):
            raise ValueError(f"the id {value!r} may hold only letters, digits, - and _")
    else:
        texts = [value.strip("\n").rstrip()]
    return texts[0] if type_ is str else tuple(texts)


def _require_regex(name: str, text: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            matches_nothing = re.search(text, "")
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{name}: {text[:80]!r} is not a regular expression: {error}") from None
    if matches_nothing and name != "unless":
        raise ValueError(f"{name}: {text!r} matches the empty string, and so everything")
