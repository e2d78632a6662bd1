"""What a vendor serves without `force=True`. docs/vendors.md has the format of `defaults.toml`."""

import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

import torch

from .backend import Backend


@dataclass(frozen=True)
class Rule:
    serve: bool
    ops: tuple[str, ...] = ("*",)
    families: tuple[str, ...] = ("*",)
    only_on: str | None = None
    dtypes: tuple[str, ...] = ()
    fewer_than: int | None = None

    def is_about(self, name: str, family: str) -> bool:
        return any(fnmatchcase(name, p) for p in self.ops) and any(
            fnmatchcase(family, p) for p in self.families
        )

    @property
    def is_unconditional(self) -> bool:
        return not self.dtypes and self.fewer_than is None

    def fits(self, dtype: torch.dtype | None, elements: int) -> bool:
        has_dtype = not self.dtypes or str(dtype).removeprefix("torch.") in self.dtypes
        return has_dtype and (self.fewer_than is None or elements < self.fewer_than)


def rules_for(backend: Backend, name: str, family: str) -> list[Rule]:
    """Ends with an unconditional rule."""
    rules = [rule for rule in (*_rules(backend), Rule(serve=True)) if rule.is_about(name, family)]
    return rules[: next(k for k, rule in enumerate(rules) if rule.is_unconditional) + 1]


@cache
def _rules(backend: Backend) -> list[Rule]:
    paths = [path for folder in backend.tables if (path := folder / "defaults.toml").exists()]
    rules = [Rule(**row) for path in paths for row in tomllib.loads(path.read_text())["rule"]]
    return [rule for rule in rules if rule.only_on in (None, *backend.features())]
