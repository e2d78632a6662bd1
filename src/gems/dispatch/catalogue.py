"""The operators that a vendor has, and the ones that a user's names select."""

import difflib
import importlib
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points

from ..backends.backend import Backend
from ..interop.torch_internals import runs_on
from . import registry
from .registry import Operator

Names = Iterable[str] | str | None

# torch has these only for Apple GPUs, and gems for every device. Any other overload that torch lacks on a
# device belongs to another device's library, as cuDNN's attention does.
_ADDED = {"max_pool2d_backward.default"}


@cache
def operators_of(backend: Backend) -> dict[str, Operator]:
    for module in ("gems.ops", "gems.fused.sdpa", "gems.fused.composite_norm", *backend.overrides):
        importlib.import_module(module)
    for point in entry_points(group="gems.ops"):
        point.load()
    declared = registry.operators | registry.overrides.get(backend.name, {})
    return {
        name: each
        for name, each in sorted(declared.items())
        if name in _ADDED or runs_on(each.overload, backend.dispatch_key)
    }


def select(backend: Backend, only: Names, unused: Names) -> set[str]:
    operators = operators_of(backend)
    return (set(operators) if only is None else _matching(only, operators)) - _matching(
        unused or (), operators
    )


def _matching(names: Iterable[str] | str, operators: dict[str, Operator]) -> set[str]:
    """ "add.Tensor" is one overload; "add" is all overloads of `add` and of `add_`."""
    matched = set()
    for name in [names] if isinstance(names, str) else names:
        if not isinstance(name, str):
            raise TypeError(f"an op's name is a string such as 'add' or 'add.Tensor', not {name!r}")
        bare = name.removeprefix("aten::").removeprefix("aten.")
        found = {each for each in operators if each == bare or each.partition(".")[0] in (bare, f"{bare}_")}
        if not found:
            known = {*operators, *(each.partition(".")[0] for each in operators)}
            near = difflib.get_close_matches(bare, known, n=5)
            raise ValueError(
                f"gems has no op {name!r}" + (f"; did you mean {', '.join(near)}?" if near else "")
            )
        matched |= found
    return matched
