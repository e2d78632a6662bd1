"""Values that are known only when a plan runs. A plan's data holds them beside plain Python constants."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..meta.array import ArgumentRef, Array, Buffer


class Deferred:
    """The base of them all."""


@dataclass(frozen=True, eq=False)
class Argument(Deferred):
    """A number or a generator among the call's arguments."""

    reference: ArgumentRef
    kind: type


@dataclass(frozen=True, eq=False)
class Item(Deferred):
    """The value of an argument with one element."""

    array: Array
    kind: type


@dataclass(frozen=True, eq=False)
class Converted(Deferred):
    """`kind(value)`, where `kind` is bool or int."""

    value: Deferred
    kind: type


@dataclass(frozen=True, eq=False)
class Computed(Deferred):
    """A Python function of other numbers, which only the Python runner can evaluate."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def buffers_in(value: Any) -> Iterator[Buffer]:
    """Of the arrays in a value, which may be a list or a tuple of others."""
    if isinstance(value, Array) and value.buffer:
        yield value.buffer
    elif isinstance(value, Buffer):
        yield value
    elif isinstance(value, Item):
        yield from buffers_in(value.array)
    elif isinstance(value, Converted):
        yield from buffers_in(value.value)
    elif isinstance(value, Computed):
        yield from buffers_in(value.arguments)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from buffers_in(item)
