"""Turns a planner into a custom op, `torch.ops.gems.<name>`."""

from collections.abc import Callable, Collection
from typing import Any, NoReturn

import torch

from ..backends.selection import present_backends
from ..kernel.dtypes import ALL
from ..kernel.entry import make_entry
from ..kernel.registry import Operator, Planner
from ..torch_internals import Overload

_library = torch.library.Library("gems", "FRAGMENT")


def custom_op(
    schema: str, *, fake: Callable[..., Any], dynamic: Collection[str] = ()
) -> Callable[[Planner], Overload]:
    """`fake` returns empty results, for tracing.

    There is no stock kernel to fall back on, so the reason that the planner gives to `require` becomes a
    ValueError.
    """

    def declare(planner: Planner) -> Overload:
        name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        overload = getattr(torch.ops.gems, name).default
        operator = Operator(f"gems.{name}", overload, planner, planner.__module__, ALL, frozenset(dynamic))

        def refuse(keyset: Any, reason: str, *values: Any) -> NoReturn:
            raise ValueError(f"gems.fused.{name}: {reason}")

        for backend in present_backends().values():
            _library.impl(
                overload, make_entry(operator, backend, refuse), backend.dispatch_key, with_keyset=True
            )
        torch.library.register_fake(overload, fake, lib=_library)
        return overload

    return declare
