"""Builtins that call the libdevice of the target being compiled for, else a portable formula."""

from typing import Any

import triton.language as tl
from triton.language import core

from .operands import as_floats, as_tensor


def _implementation(names: tuple[str, ...], builder: Any) -> Any:
    from . import gamma, portable, special  # They are written with this module.

    vendor = builder.module_map.get("triton.language.extra.libdevice")
    for module in (vendor, portable, special, gamma):
        for name in names:
            if (function := getattr(module, name, None)) is not None:
                return function
    raise NotImplementedError(f"this target's libdevice has no {names[-1]}")


def _call(names: tuple[str, ...], operands: list[Any], generator: Any) -> Any:
    return generator.call_Function(
        generator.cur_node, _implementation(names, generator.builder), operands, {}
    )


def forwarded(*names: str, is_predicate: bool = False) -> Any:
    """A function of floats. It goes by the last of `names`; an earlier one is preferred where it exists."""

    def call(*operands: Any, _semantic: Any = None, _generator: Any = None) -> Any:
        result = _call(names, as_floats(operands, _semantic), _generator)
        return _semantic.cast(result, tl.int1) if is_predicate else result

    call.__name__ = call.__qualname__ = names[-1]
    return core.builtin(call)


@core.builtin
def forwarded_ldexp(x: Any, exponent: Any, _semantic: Any = None, _generator: Any = None) -> Any:
    """x * 2**exponent, for an exponent that fits int32."""
    operands = _semantic.broadcast_impl_value(
        *as_floats([x], _semantic), as_tensor(exponent, tl.int32, _semantic)
    )
    return _call(("ldexp",), list(operands), _generator)
