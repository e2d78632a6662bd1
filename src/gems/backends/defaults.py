"""What a vendor serves without `force=True`. docs/vendors.md has the format of `defaults.toml`."""

import math
import operator
import re
from dataclasses import dataclass
from fnmatch import translate
from functools import cache
from typing import Any, NamedTuple

import torch

from ..usertables import parse_tables, require_keys, require_known
from .backend import Backend
from .tables import documents, feature_in, features_of

_DTYPES = {name for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_ANYTHING = re.compile("")


class Sizes(NamedTuple):
    """Of a call. Each field is named after the limit that a rule may set on it."""

    fewer_than: float = 0  # The largest tensor's elements.
    shorter_than: float = 0  # Its last dimension.
    fewer_rows_than: float = 0  # M, if the last two tensors are multiplied.
    fewer_products_than: float = 0  # M x K x N.
    less_aligned_than: float = 0  # See `alignment_of_outputs`.


_UNLIMITED = Sizes(*[math.inf] * len(Sizes._fields))


def alignment_of_outputs(outputs: int, stride: int) -> int:
    """What N shares with 16, if the right matrix lies as the weight of `linear` does. Otherwise 16."""
    return 16 if stride % 16 else math.gcd(outputs, 16)


@dataclass(frozen=True)
class Rule:
    serve: bool
    ops: re.Pattern[str] = _ANYTHING
    families: re.Pattern[str] = _ANYTHING
    only_on: str | None = None
    dtypes: frozenset[torch.dtype] = frozenset()
    limits: Sizes = _UNLIMITED

    def is_about(self, name: str, family: str) -> bool:
        return bool(self.ops.match(name) and self.families.match(family))

    @property
    def is_unconditional(self) -> bool:
        return not self.dtypes and self.limits == _UNLIMITED

    def fits(self, dtype: torch.dtype | None, sizes: Sizes) -> bool:
        has_dtype = not self.dtypes or dtype in self.dtypes
        return has_dtype and all(map(operator.lt, sizes, self.limits))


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
    require_known(table, ["serve", "ops", "families", "only_on", "dtypes", *Sizes._fields], "field")
    if not isinstance(table.get("serve"), bool):
        raise ValueError("needs `serve = true` or `serve = false`")
    limits = {name: table[name] for name in Sizes._fields if name in table}
    for name, limit in limits.items():
        if type(limit) is not int:
            raise ValueError(f"{name} must be a whole number")
    dtypes = [name.removeprefix("torch.") for name in _names(table, "dtypes")]
    require_known(dtypes, sorted(_DTYPES), "dtype")
    return Rule(
        table["serve"],
        _any_of([name if "." in name else f"{name}.*" for name in _names(table, "ops")]),
        _any_of(_names(table, "families")),
        feature_in(table),
        frozenset(getattr(torch, name) for name in dtypes),
        _UNLIMITED._replace(**limits),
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
