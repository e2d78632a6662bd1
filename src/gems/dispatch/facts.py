"""The facts about a call that the default rules ask for. An op states those that only it can know."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..backends.defaults import Facts
from ..meta.array import Array
from ..meta.symbolic import is_at_least, maximum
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
    arrays = [each for each in items if isinstance(each, Array)]
    if not arrays:
        return Facts()
    # Without a branch, so that a plan for symbolic sizes does not depend on which tensor is the largest.
    elements, row_length = 0, 0
    for array in reversed(arrays):
        is_largest = is_at_least(array.numel, elements)
        elements = maximum(elements, array.numel)
        row_length += is_largest * ((array.shape or (0,))[-1] - row_length)
    has_one_dtype = len({array.dtype for array in arrays}) == 1
    dtype = (arrays[0] if has_one_dtype else max(arrays, key=lambda array: array.numel)).dtype
    facts = Facts(dtype, elements, row_length)
    state = _stated.get(operator.overload.overloadpacket.__name__)
    return replace(facts, **operator.apply(state, arguments)) if state else facts
