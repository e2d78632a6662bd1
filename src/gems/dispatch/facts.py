"""The facts about a call that the default rules ask for. An op states those that only it can know."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..backends.defaults import Facts
from ..meta.array import Array
from .registry import Operator

F = TypeVar("F", bound=Callable[..., dict[str, int]])

_stated: dict[str, Callable[..., dict[str, int]]] = {}  # By op, for all its overloads.


def states_facts(*ops: str) -> Callable[[F], F]:
    """The function takes the ops' arguments, as their planners do, and returns some fields of `Facts`."""

    def declare(function: F) -> F:
        _stated.update(dict.fromkeys(ops, function))
        return function

    return declare


def facts_of(operator: Operator, arguments: Sequence[Any]) -> Facts:
    items = (item for each in arguments for item in (each if isinstance(each, list) else [each]))
    largest = max((each for each in items if isinstance(each, Array)), key=lambda x: x.numel, default=None)
    if not largest:
        return Facts()
    facts = Facts(largest.dtype, largest.numel, *largest.shape[-1:])
    state = _stated.get(operator.overload.overloadpacket.__name__)
    return replace(facts, **operator.apply(state, arguments)) if state else facts
