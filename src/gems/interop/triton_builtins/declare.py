"""Makes builtins of the functions that codegen/functions.py provides, and of Triton formulas."""

from collections.abc import Sequence
from typing import Any

import triton.language as tl
from triton.language import core

from .operands import as_floats, as_tensor, broadcast

Signature = Sequence[tl.dtype]


def _matching(signatures: Sequence[Signature], operands: Sequence[Any], semantic: Any) -> list[tl.tensor]:
    """The operands in the first signature that fits. A Python number fits any type that can hold it."""

    def fits(operand: Any, dtype: tl.dtype) -> bool:
        if isinstance(operand, tl.tensor):
            return bool(operand.dtype == dtype)
        return dtype.is_floating() or isinstance(getattr(operand, "value", operand), int)

    for signature in signatures:
        if len(signature) == len(operands) and all(map(fits, operands, signature)):
            return broadcast(
                [as_tensor(*pair, semantic) for pair in zip(operands, signature, strict=True)], semantic
            )
    given = ", ".join(str(getattr(operand, "dtype", operand)) for operand in operands)
    taken = " or ".join(f"({', '.join(map(str, signature))})" for signature in signatures)
    raise TypeError(f"this libdevice function takes {taken}, not ({given})")


def _call(body: Any, operands: list[tl.tensor], result: tl.dtype | None, generator: Any) -> tl.tensor:
    semantic = generator.semantic
    if isinstance(body, str):
        symbols = {tuple(x.dtype for x in operands): (body, result or operands[-1].dtype)}
        return core.extern_elementwise("", "", operands, symbols, is_pure=True, _semantic=semantic)
    value = generator.call_JitFunction(body, operands, {})
    return semantic.cast(value, result) if result else value


def typed(body: Any, *signatures: Signature, result: tl.dtype | None = None) -> Any:
    """`body` is a symbol or a Triton function. A symbol's result has the last operand's type by default."""

    def call(*operands: Any, _semantic: Any = None, _generator: Any = None) -> tl.tensor:
        return _call(body, _matching(signatures, operands, _semantic), result, _generator)

    return core.builtin(call)


def of_floats(body: Any, arity: int = 1, result: tl.dtype | None = None) -> Any:
    """Like `typed`, for a function of fp32 or fp64 to which other operands are promoted."""

    def call(*operands: Any, _semantic: Any = None, _generator: Any = None) -> tl.tensor:
        if len(operands) != arity:
            raise TypeError(f"this libdevice function takes {arity} operands, not {len(operands)}")
        return _call(body, as_floats(operands, _semantic), result, _generator)

    return core.builtin(call)


def reinterpreting(source: tl.dtype, result: tl.dtype) -> Any:
    def call(operand: Any, _semantic: Any = None) -> tl.tensor:
        return _semantic.bitcast(*_matching([[source]], [operand], _semantic), result)

    return core.builtin(call)


@core.builtin
def power(base: Any, exponent: Any, _semantic: Any = None, _generator: Any = None) -> tl.tensor:
    """An integer exponent goes through fp64, where it keeps its parity."""
    operands = as_floats([base, exponent], _semantic)
    if not (isinstance(exponent, tl.tensor) and exponent.dtype.is_int()):
        return _call("pow", operands, None, _generator)
    wide = as_floats([as_tensor(base, tl.float64, _semantic), exponent], _semantic)
    return _semantic.cast(_call("pow", wide, None, _generator), operands[0].dtype)
