"""What native functions can do beyond plain Python. The translator knows each by its identity."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .memory import Pointer, size_of

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Extern(NamedTuple):
    symbol: str | None
    returns_object: bool


externs: dict[Callable[..., Any], Extern] = {}
object_builders: set[Callable[..., Any]] = set()


def extern(symbol: str | None = None, *, returns_object: bool = False) -> Callable[[F], F]:
    """Declares a function of a shared library; without a symbol, a prototype for `function_at`.

    `returns_object`: it returns a C++ object, and the first parameter is the address to build that at.
    """

    def declare(prototype: F) -> F:
        externs[prototype] = Extern(symbol, returns_object)
        return prototype

    return declare


def builds_object(function: F) -> F:
    """For a function that C++ calls as one that returns an object. It builds that at its first parameter."""
    object_builders.add(function)
    return function


def sizeof(annotation: Any) -> int:
    return size_of(annotation)


def function_at(prototype: F, address: int) -> F:
    """A function pointer, to be called at once."""
    raise NotImplementedError


def address_of(target: Any) -> int:
    """Of a function, a field or an element."""
    raise NotImplementedError


def on_stack(element: type[T], count: int) -> Pointer[T]:
    """Uninitialised memory that lasts until the function returns. It starts a cache line."""
    raise NotImplementedError


def static(struct: type[T]) -> T:
    """The program's one instance of this struct, which starts as zeros."""
    raise NotImplementedError


def atomic_add(target: int, amount: int) -> int:
    """Adds to a field or an element, and returns what it held before."""
    raise NotImplementedError


def compare_and_swap(target: int, expected: int, desired: int) -> bool:
    """Stores `desired` in a field or an element if that holds `expected`, in one atomic step."""
    raise NotImplementedError


def float_bits(value: float) -> int:
    raise NotImplementedError


def float32_bits(value: float) -> int:
    """Of the nearest fp32."""
    raise NotImplementedError


def float_from_bits(bits: int) -> float:
    raise NotImplementedError
