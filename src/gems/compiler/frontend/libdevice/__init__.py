"""`triton.language.extra.libdevice` on a CPU."""

from typing import Any

import triton
import triton.language as tl
from triton.language import core

from .portable import ldexp  # noqa: F401
from .special import erfcx, erfinv  # noqa: F401


def _c_function(name: str, arity: int = 1) -> Any:
    """The C function `name`, which codegen/functions.py provides for fp32 and fp64."""
    signatures = {(dtype,) * arity: (name, dtype) for dtype in (tl.float32, tl.float64)}

    def call(*operands: Any, _semantic: Any = None) -> Any:
        return core.extern_elementwise("", "", list(operands), signatures, is_pure=True, _semantic=_semantic)

    call.__name__ = call.__qualname__ = name
    return core.extern(call)


_UNARY = """
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 exp10 expm1 log log2 log10
    log1p cbrt sqrt erf erfc tgamma lgamma floor ceil trunc rint round j0 j1 y0 y1
"""
_BINARY = "atan2 pow fmod hypot copysign nextafter"
globals().update({name: _c_function(name) for name in _UNARY.split()})
globals().update({name: _c_function(name, 2) for name in _BINARY.split()})
fma = _c_function("fma", 3)


@triton.jit
def div_rn(x, y):
    return x / y


@triton.jit
def rsqrt(x):
    return tl.rsqrt(x)
