"""What a vendor serves without `force=True`. docs/vendors.md has the format of `defaults.toml`."""

import re
from dataclasses import dataclass, fields
from fnmatch import translate
from functools import cache
from typing import Any

import torch

from ..usertables import parse_tables, require_keys, require_known
from .backend import Backend
from .tables import documents, feature_in, features_of

_DTYPES = {name for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_ANYTHING = re.compile("")


@dataclass(frozen=True)
class Rule:
    serve: bool
    ops: re.Pattern[str] = _ANYTHING
    families: re.Pattern[str] = _ANYTHING
    only_on: str | None = None
    dtypes: frozenset[torch.dtype] = frozenset()
    fewer_than: int | None = None
    fewer_products_than: int | None = None

    def is_about(self, name: str, family: str) -> bool:
        return bool(self.ops.match(name) and self.families.match(family))

    @property
    def is_unconditional(self) -> bool:
        return not self.dtypes and self.fewer_than is None and self.fewer_products_than is None

    def fits(self, dtype: torch.dtype | None, elements: int, products: int = 0) -> bool:
        has_dtype = not self.dtypes or dtype in self.dtypes
        limits = ((elements, self.fewer_than), (products, self.fewer_products_than))
        return has_dtype and all(limit is None or count < limit for count, limit in limits)


def rules_for(backend: Backend, name: str, family: str) -> list[Rule]:
    """Ends with an unconditional rule."""
    rules = [rule for rule in (*_rules(backend), Rule(serve=True)) if rule.is_about(name, family)]
    return rules[: next(k for k, rule in enumerate(rules) if rule.is_unconditional) + 1]


@cache
def _rules(backend: Backend) -> list[Rule]:
    rules, features = [], features_of(backend)
    for path, document in documents(backend, "defaults.toml"):
        require_keys(path, document, ("version", "rule"))
        rules += parse_tables(path, document, "rule", _rule)
    return [rule for rule in rules if rule.only_on in features]


def _rule(table: dict[str, Any]) -> Rule:
    require_known(table, [field.name for field in fields(Rule)], "field")
    if not isinstance(table.get("serve"), bool):
        raise ValueError("needs `serve = true` or `serve = false`")
    for limit in ("fewer_than", "fewer_products_than"):
        if type(table.get(limit, 0)) is not int:
            raise ValueError(f"{limit} must be a whole number")
    dtypes = [name.removeprefix("torch.") for name in _names(table, "dtypes")]
    require_known(dtypes, sorted(_DTYPES), "dtype")
    return Rule(
        table["serve"],
        _any_of([name if "." in name else f"{name}.*" for name in _names(table, "ops")]),
        _any_of(_names(table, "families")),
        feature_in(table),
        frozenset(getattr(torch, name) for name in dtypes),
        table.get("fewer_than"),
        table.get("fewer_products_than"),
    )


def _names(table: dict[str, Any], field: str) -> list[str]:
    if field not in table:
        return []
    names = table[field] if isinstance(table[field], list) else [table[field]]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{field} must be a list of one or more strings")
    return [name.strip().lower() for name in names]


def _any_of(globs: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)), re.IGNORECASE)
