"""Native functions, written in a small subset of Python and compiled with LLVM.

gems needs a little code that runs without the GIL, and may assume no C compiler. So that code is written
as annotated Python that reads like C:

    class Node(Struct):
        value: int
        following: Node

    def total(node: Node) -> int:
        result = 0
        while node:
            result += node.value
            node = node.following
        return result

`load(total)` compiles it with all that it calls. Python itself never runs such a function.

| In the source | Means |
|---|---|
| `int`, `bool`; `float` | A 64-bit integer, which wraps; a double. `int()` and `float()` convert |
| A `Struct` class, `Pointer[T]` | An address, false when null. `Node(address)` and `node.address` convert |
| `if`, `while`, `for` over `range`, `break`, `continue`, `return`, `min`, `max`, `abs` | As in Python |
| `try` with `finally` | The second block also runs when a C++ exception passes through |
| A module's constant, or an enum's member | Its value at the time of `load` |
| A function under `@extern` | A call into a shared library |
"""

from .emitter import symbol_of
from .intrinsics import (
    address_of,
    atomic_add,
    builds_object,
    compare_and_swap,
    extern,
    float32_bits,
    float_bits,
    float_from_bits,
    function_at,
    on_stack,
    sizeof,
    static,
)
from .loader import MissingSymbolError, Program, c_string, from_python, load, resolve
from .memory import WORD, Pointer, Struct, Trailing, at, f32, fields_of, i8, i16, i32, pack, u8, u16

__all__ = [
    "WORD",
    "MissingSymbolError",
    "Pointer",
    "Program",
    "Struct",
    "Trailing",
    "address_of",
    "at",
    "atomic_add",
    "builds_object",
    "c_string",
    "compare_and_swap",
    "extern",
    "f32",
    "fields_of",
    "float32_bits",
    "float_bits",
    "float_from_bits",
    "from_python",
    "function_at",
    "i8",
    "i16",
    "i32",
    "load",
    "on_stack",
    "pack",
    "resolve",
    "sizeof",
    "static",
    "symbol_of",
    "u8",
    "u16",
]  # fmt: skip
