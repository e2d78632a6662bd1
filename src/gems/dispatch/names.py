"""The overloads that a user's names select: those of ops, families, and torch's or FlagGems' functions."""

import difflib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache

import torch.nn.functional

from ..backends.backend import Backend
from . import registry
from .catalogue import operators_of
from .flaggems import OPS_OF_FLAGGEMS_NAME
from .functions import OPS_OF_FUNCTION
from .redirects import redirects
from .registry import Operator

Names = Iterable[str] | str | None


def listed(names: Iterable[str] | str) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"an op's name is a string such as 'add' or 'add.Tensor', not {name!r}")
    return names


def select(backend: Backend, only: Names, unused: Names) -> set[str]:
    wanted = set(operators_of(backend)) if only is None else overloads_named(backend, only)
    return wanted - overloads_named(backend, unused or ())


def overloads_named(backend: Backend, names: Iterable[str] | str) -> set[str]:
    meanings = meanings_on(backend)
    overloads: set[str] = set()
    for name in listed(names):
        bare = name.removeprefix("aten::").removeprefix("aten.")
        if bare not in meanings:
            near = difflib.get_close_matches(bare, meanings, n=5)
            raise ValueError(
                f"gems has no op {name!r}" + (f"; did you mean {', '.join(near)}?" if near else "")
            )
        overloads |= meanings[bare]
    return overloads


@cache
def meanings_on(backend: Backend) -> dict[str, set[str]]:
    """The overloads of each name.

    An op keeps a name that a function or a family shares with it. "F.gelu" is always the function, with its
    backward pass, and "ops.random" the family. A name of FlagGems' may have no overload.
    """
    ops = _ops(backend)
    functions, families = _functions(backend, ops), _families(backend)
    own = {
        **families,
        **functions,
        **ops,
        **{name: {name} for name in operators_of(backend)},
        **{f"F.{name}": each for name, each in functions.items() if hasattr(torch.nn.functional, name)},
        **{f"ops.{name}": each for name, each in families.items()},
    }
    flaggems = {
        name: {overload for op in its_ops for overload in own.get(op, ())}
        for name, its_ops in OPS_OF_FLAGGEMS_NAME.items()
    }
    return flaggems | own


def _ops(backend: Backend) -> dict[str, set[str]]:
    """An op such as "add" has all overloads of `add` and of `add_`."""
    ops: dict[str, set[str]] = {}
    for overload in operators_of(backend):
        op = overload.partition(".")[0]
        for name in (op, op.removesuffix("_")):
            ops.setdefault(name, set()).add(overload)
    return ops


def _functions(backend: Backend, ops: dict[str, set[str]]) -> dict[str, set[str]]:
    functions = {op: overloads | ops.get(f"{op}_backward", set()) for op, overloads in ops.items()}
    for function, patterns in OPS_OF_FUNCTION.items():
        its_ops = [op for op in ops if any(fnmatchcase(op, pattern) for pattern in patterns)]
        functions[function] = {overload for op in its_ops for overload in ops[op]}
    # A redirect is in force while the overload that it leads to is registered.
    for target in redirects.keys() & operators_of(backend).keys():
        for redirect in redirects[target]:
            if redirect.device_types is None or backend.device_type in redirect.device_types:
                functions.setdefault(redirect.overload.overloadpacket.__name__, set()).add(target)
    return functions


def _families(backend: Backend) -> dict[str, set[str]]:
    families: dict[str, set[str]] = {}
    for name, operator in operators_of(backend).items():
        if family := _family_of(name, operator):
            families.setdefault(family, set()).add(name)
    return families


def _family_of(name: str, operator: Operator) -> str | None:
    """An op that only a vendor or a plug-in has is in none."""
    return operator.family if registry.operators.get(name, operator).module.startswith("gems.ops.") else None
