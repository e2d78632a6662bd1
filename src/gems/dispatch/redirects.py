"""Composite ops that are led to one of gems' overloads, where torch would take a slower way."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from ..interop.torch_internals import Overload
from .registry import find_overload

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Redirect:
    overload: Overload
    function: Callable[..., Any]
    device_types: tuple[str, ...] | None
    by_default: bool


redirects: dict[str, list[Redirect]] = {}  # By the overload that they lead to.


def redirect(
    name: str, *, to: str, device_types: Collection[str] | None = None, by_default: bool = False
) -> Callable[[F], F]:
    """The function is in force while `to` is registered, and runs above autograd, on real tensors.

    It calls differentiable torch ops, or returns None to let torch go its own way. Being Python, it slows
    every call of the op, so plain `enable()` uses it only with `by_default`, which says that it repays this.
    """

    def declare(function: F) -> F:
        if overload := find_overload(name):
            types = None if device_types is None else tuple(device_types)
            redirects.setdefault(to, []).append(Redirect(overload, function, types, by_default))
        return function

    return declare
