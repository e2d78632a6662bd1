"""Compiles native functions, through the disk cache, and loads them into the process."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from .. import cache as disk
from .. import libraries, llvm
from .emitter import Function, Module, signature_of, symbol_of
from .memory import Struct, scalar_of
from .statements import translate

S = TypeVar("S", bound=Struct)


class MissingSymbolError(LookupError):
    """No library in the process has a function that native code calls."""


class Program:
    def __init__(self, addresses: dict[Any, int]) -> None:
        self._addresses = addresses

    def address(self, function: Function) -> int:
        return self._addresses[function]

    def function(self, function: Function) -> Callable[..., Any]:
        return from_python(function, self._addresses[function])

    def static(self, struct: type[S]) -> S:
        return struct(self._addresses[struct])


@cache
def from_python(prototype: Function, address: int | None = None) -> Callable[..., Any]:
    """A native or `@extern` function for Python to call. It takes structs as addresses, and keeps the GIL.

    A C++ exception that reached Python in this way would end the process.
    """
    signature = signature_of(prototype)
    result = None if signature.result is None else scalar_of(signature.result).ctype
    make = ctypes.PYFUNCTYPE(result, *(scalar_of(each).ctype for each in signature.parameters.values()))
    return make(address or resolve(symbol_of(prototype)))


@cache
def c_string(text: str) -> int:
    """Its address. It is never freed, since native code may keep it."""
    strdup = ctypes.CDLL(None).strdup
    strdup.restype = ctypes.c_void_p
    return int(strdup(text.encode()))


@cache
def resolve(symbol: str) -> int:
    if not (address := libraries.bound_by_torch(symbol)):
        raise MissingSymbolError(f"this build of torch lacks the symbol {symbol}")
    return address


def load(*exports: Any, find: Callable[[str], int] = resolve) -> Program:
    """`exports` are functions, and structs that they use through `static`. `find` looks up externs."""
    module = Module()
    for export in exports:
        (module.static if isinstance(export, type) else module.function)(export)
    # The list grows with each call that is translated.
    definitions = [translate(module, each, is_exported=each in exports) for each in module.functions]
    source, target = "\n".join([*module.globals.values(), *definitions]), llvm.host_target()
    imports = {symbol: find(symbol) for symbol in module.imports}
    code = disk.fetch(
        f"{llvm.VERSION} {target} {source}", lambda: llvm.object_code(source, target, fully_optimised=True)
    )
    addresses = llvm.link(code, imports, list(map(symbol_of, exports)))
    return Program(dict(zip(exports, addresses, strict=True)))
