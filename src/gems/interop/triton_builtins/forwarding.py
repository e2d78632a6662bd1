"""Builtins that call the libdevice of the target being compiled for, else a portable formula."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import triton.language as tl
from triton.language import core

from .operands import as_floats, as_tensor

Formulas = Sequence[object]  # Modules, searched in order for a function that the target's libdevice lacks.


def _call(names: tuple[str, ...], formulas: Formulas, operands: list[Any], generator: Any) -> Any:
    vendor = generator.builder.module_map.get("triton.language.extra.libdevice")
    for module in (vendor, *formulas):
        for name in names:
            if (function := getattr(module, name, None)) is not None:
                return generator.call_Function(generator.cur_node, function, operands, {})
    raise NotImplementedError(f"this target's libdevice has no {names[-1]}")


def forwarded(*names: str, formulas: Formulas = (), is_predicate: bool = False) -> Any:
    """A function of floats. It goes by the last of `names`; an earlier one is preferred where it exists."""

    def call(*operands: Any, _semantic: Any = None, _generator: Any = None) -> Any:
        result = _call(names, formulas, as_floats(operands, _semantic), _generator)
        return _semantic.cast(result, tl.int1) if is_predicate else result

    call.__name__ = call.__qualname__ = names[-1]
    return core.builtin(call)


def own_or(name: str, formula: Any) -> Any:
    """A function that only gems' CPU compiler has by this name. Other compilers get the formula."""

    @core.builtin
    def call(*operands: Any, _generator: Any = None, _semantic: Any = None) -> Any:
        return _call((name,), [SimpleNamespace(**{name: formula})], list(operands), _generator)

    return call


def forwarded_ldexp(formulas: Formulas) -> Any:
    @core.builtin
    def ldexp(x: Any, exponent: Any, _semantic: Any = None, _generator: Any = None) -> Any:
        """x * 2**exponent, for an exponent that fits int32."""
        operands = _semantic.broadcast_impl_value(
            *as_floats([x], _semantic), as_tensor(exponent, tl.int32, _semantic)
        )
        return _call(("ldexp",), formulas, list(operands), _generator)

    return ldexp
