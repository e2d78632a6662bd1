"""Keeps a long run of small Python calls inside one chunk of CPython's frame stack.

CPython maps that stack in chunks of 16 KiB, and unmaps one as soon as it is empty. A hot call that happens to
cross a chunk's end so pays for a page fault each time, which can triple the time of planning a graph.
"""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A chunk is the next power of two that holds the frame, so nearly as much again is left for its callees.
_FRAME_SLOTS = 2**15


def on_roomy_stack(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        return function(*arguments, **named)

    call.__code__ = call.__code__.replace(co_stacksize=_FRAME_SLOTS)  # type: ignore[attr-defined]
    return call
