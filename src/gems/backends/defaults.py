"""What a vendor serves without `force=True`. docs/default-rules.md has the format of the files.

The first rule that fits a call decides. The user's own rules go first, then those in the vendor's `rules`
folder, which were measured on a machine like this one, and then its cautious `defaults.toml`.
"""

import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..userfiles import FileError
from ..usertables import parse_tables, require_keys, require_known
from .backend import Backend, cache_per_device
from .tables import (
    Conditions,
    conditions_hold,
    conditions_in,
    documents,
    feature_in,
    features_of,
    read_table_file,
)
from .tuned import configuration_folder, device_name

VERSION = 2

_DTYPES = {name for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_WILDCARDS = frozenset("*?[")
# The fact that each limit of a rule is about.
_LIMITS = {
    "fewer_than": "elements",
    "shorter_than": "row_length",
    "fewer_rows_than": "rows",
    "fewer_products_than": "products",
    "less_aligned_than": "alignment",
}


@dataclass(frozen=True)
class Facts:
    """Of a call. Those that an op does not have are 0."""

    dtype: torch.dtype | None = None  # The largest tensor's, as are the next three.
    elements: int = 0
    row_length: int = 0  # Its last dimension, or the one that an op sorts along.
    row_alignment: int = 0  # What that shares with 16.
    rows: int = 0  # The elements over `axis_length`, or else over `row_length`; of a product, batch x M.
    tensors: int = 0
    threads: int = 0  # torch's, on a CPU.
    layout: str = "contiguous"
    form: str = "plain"  # Which variant of the op it is, such as "causal" or "depthwise 2d".
    axis_length: int = 0  # The elements along `dim`.
    inner: int = 0  # The elements that one step along `dim` spans in a contiguous tensor.
    window: int = 0  # The elements under a filter or a pooling window.
    stride: int = 0
    # A product, a convolution or attention, as a batch of products of M x K and K x N.
    batch: int = 0
    m: int = 0
    k: int = 0
    n: int = 0
    products: int = 0  # The multiplications.
    alignment: int = 0  # What N shares with 16, if the right matrix lies as `linear`'s weight does; else 16.


TEXT_FACTS = [each.name for each in fields(Facts) if each.type is str]
SIZE_FACTS = [each.name for each in fields(Facts) if each.type is int]


class Globs:
    """Patterns as in a shell, in lower case. Plain names are a set: measured rules list thousands."""

    def __init__(self, globs: Iterable[str] = ()) -> None:
        self.names = set(globs) or {"*"}
        self.patterns = [glob for glob in self.names if not _WILDCARDS.isdisjoint(glob)]

    def match(self, name: str) -> bool:
        name = name.lower()
        return name in self.names or any(fnmatchcase(name, pattern) for pattern in self.patterns)


@dataclass(frozen=True)
class DefaultRule:
    serve: bool
    ops: Globs = field(default_factory=Globs)
    families: Globs = field(default_factory=Globs)
    only_on: str | None = None
    dtypes: frozenset[torch.dtype] = frozenset()
    limits: Mapping[str, int] = field(default_factory=dict)  # By their names in the file.
    when: Conditions = field(default_factory=dict)

    def is_about(self, name: str, family: str) -> bool:
        return self.ops.match(name) and self.families.match(family)

    @property
    def is_unconditional(self) -> bool:
        return not (self.dtypes or self.limits or self.when)

    def fits(self, facts: Facts) -> bool:
        return (
            (not self.dtypes or facts.dtype in self.dtypes)
            and all(getattr(facts, _LIMITS[name]) < limit for name, limit in self.limits.items())
            and conditions_hold(self.when, vars(facts))
        )


class UserFiles(NamedTuple):
    """The user's rules for one device."""

    winners: Path  # From `gems tune OP`.
    sweep: Path  # From `gems tune --defaults`.


def is_served(rules: Sequence[DefaultRule], facts: Facts) -> bool:
    return next((rule.serve for rule in rules if rule.fits(facts)), True)


def rules_for(backend: Backend, name: str, family: str) -> list[DefaultRule]:
    """Those of the current device. They end with an unconditional rule."""
    candidates = (*_user_rules(backend), *_rules(backend), DefaultRule(serve=True))
    rules = [rule for rule in candidates if rule.is_about(name, family)]
    return rules[: next(k for k, rule in enumerate(rules) if rule.is_unconditional) + 1]


def user_files(backend: Backend) -> UserFiles:
    """Named after the device, since machines of several kinds may share a home folder."""
    folder = _user_folder()
    stem = re.sub(r"\W+", "-", device_name(backend).lower()).strip("-")
    return UserFiles(folder / f"{stem}.winners.toml", folder / f"{stem}.toml")


def rules_in(path: Path, document: dict[str, Any], backend: Backend) -> list[DefaultRule]:
    """Those that apply on this machine."""
    require_keys(path, document, ("version", "only_on", "rule"))
    try:
        needed = _names(document, "only_on")
    except ValueError as error:
        raise FileError(path, str(error)) from None
    features, rules = features_of(backend), parse_tables(path, document, "rule", _rule)
    return [rule for rule in rules if features.issuperset([rule.only_on, *needed])]


@cache_per_device
def _rules(backend: Backend) -> list[DefaultRule]:
    files = documents(backend, "rules/*.toml", "defaults.toml", version=VERSION)
    return [rule for path, document in files for rule in rules_in(path, document, backend)]


def _user_folder() -> Path:
    return Path(os.environ.get("GEMS_DEFAULTS_DIR") or configuration_folder() / "defaults")


@cache_per_device
def _user_rules(backend: Backend) -> list[DefaultRule]:
    if not os.path.isdir(_user_folder()):
        return []
    rules = []
    for path in filter(os.path.exists, user_files(backend)):
        try:
            rules += rules_in(path, read_table_file(path, VERSION), backend)
        except FileError as error:
            warnings.warn(f"gems ignores your default rules: {error}", stacklevel=2)
    return rules


def _rule(table: dict[str, Any]) -> DefaultRule:
    require_known(table, ["serve", "ops", "families", "only_on", "dtypes", "when", *_LIMITS], "field")
    if not isinstance(table.get("serve"), bool):
        raise ValueError("needs `serve = true` or `serve = false`")
    limits = {name: table[name] for name in _LIMITS if name in table}
    for name, limit in limits.items():
        if type(limit) is not int:
            raise ValueError(f"{name} must be a whole number")
    dtypes = [name.removeprefix("torch.") for name in _names(table, "dtypes")]
    require_known(dtypes, sorted(_DTYPES), "dtype")
    return DefaultRule(
        table["serve"],
        Globs([name if "." in name else f"{name}.*" for name in _names(table, "ops")]),
        Globs(_names(table, "families")),
        feature_in(table),
        frozenset(getattr(torch, name) for name in dtypes),
        limits,
        _when(table),
    )


def _when(table: dict[str, Any]) -> Conditions:
    when = conditions_in(table)
    require_known(when, [*SIZE_FACTS, *TEXT_FACTS], "fact")
    for name, wanted in when.items():
        if isinstance(wanted, str | tuple) != (name in TEXT_FACTS):
            raise ValueError(
                f"{name} in `when` must be {'text' if name in TEXT_FACTS else 'a number or a range'}"
            )
    return when


def _names(table: dict[str, Any], key: str) -> list[str]:
    if key not in table:
        return []
    names = table[key] if isinstance(table[key], list) else [table[key]]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{key} must be a list of one or more strings")
    return [name.strip().lower() for name in names]
