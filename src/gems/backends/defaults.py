"""What a vendor serves without `force=True`. docs/vendors.md has the format of `defaults.toml`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cache
from typing import Any

import torch

from ..usertables import parse_tables, require_keys, require_known
from .backend import Backend
from .tables import documents, feature_in, features_of

_DTYPES = {name for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_ANYTHING = re.compile("")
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
    """Of a call."""

    dtype: torch.dtype | None = None  # The largest tensor's, as are the next two.
    elements: int = 0
    row_length: int = 0  # Its last dimension, or the one that an op sorts along.
    rows: int = 0  # A product's M.
    products: int = 0  # M x K x N.
    alignment: int = 0  # What N shares with 16, if the right matrix lies as `linear`'s weight does; else 16.


@dataclass(frozen=True)
class DefaultRule:
    serve: bool
    ops: re.Pattern[str] = _ANYTHING
    families: re.Pattern[str] = _ANYTHING
    only_on: str | None = None
    dtypes: frozenset[torch.dtype] = frozenset()
    limits: Mapping[str, int] = field(default_factory=dict)  # By their names in the file.

    def is_about(self, name: str, family: str) -> bool:
        return bool(self.ops.match(name) and self.families.match(family))

    @property
    def is_unconditional(self) -> bool:
        return not self.dtypes and not self.limits

    def fits(self, facts: Facts) -> bool:
        has_dtype = not self.dtypes or facts.dtype in self.dtypes
        return has_dtype and all(getattr(facts, _LIMITS[name]) < limit for name, limit in self.limits.items())


def is_served(rules: Sequence[DefaultRule], facts: Facts) -> bool:
    return next((rule.serve for rule in rules if rule.fits(facts)), True)


def rules_for(backend: Backend, name: str, family: str) -> list[DefaultRule]:
    """Ends with an unconditional rule."""
    rules = [rule for rule in (*_rules(backend), DefaultRule(serve=True)) if rule.is_about(name, family)]
    return rules[: next(k for k, rule in enumerate(rules) if rule.is_unconditional) + 1]


@cache
def _rules(backend: Backend) -> list[DefaultRule]:
    rules, features = [], features_of(backend)
    for path, document in documents(backend, "defaults.toml"):
        require_keys(path, document, ("version", "rule"))
        rules += parse_tables(path, document, "rule", _rule)
    return [rule for rule in rules if rule.only_on in features]


def _rule(table: dict[str, Any]) -> DefaultRule:
    require_known(table, ["serve", "ops", "families", "only_on", "dtypes", *_LIMITS], "field")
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
        _any_of([name if "." in name else f"{name}.*" for name in _names(table, "ops")]),
        _any_of(_names(table, "families")),
        feature_in(table),
        frozenset(getattr(torch, name) for name in dtypes),
        limits,
    )


def _names(table: dict[str, Any], key: str) -> list[str]:
    if key not in table:
        return []
    names = table[key] if isinstance(table[key], list) else [table[key]]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{key} must be a list of one or more strings")
    return [name.strip().lower() for name in names]


def _any_of(globs: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)), re.IGNORECASE)
