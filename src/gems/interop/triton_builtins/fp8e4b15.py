"""Conversions of fp8e4b15, which MLIR has no type for. Triton leaves them to the back end.

It is fp16 without the top bit of the exponent and the last seven bits of the mantissa, so it has neither
infinities nor NaNs. The results are those of Triton's conversions on NVIDIA's GPUs.
"""

from typing import Any

import triton.language as tl
from triton.language import core

_LARGEST = 0x3F00  # 1.75, as an fp16.


@core.builtin
def convert(x: tl.tensor, target: Any, rounding: Any = None, _semantic: Any = None) -> tl.tensor:
    """`rounding` has no effect, as on a GPU."""
    if x.dtype.is_fp8e4b15():
        return _semantic.cast(_decoded(x, _semantic), target.scalar)
    if not x.dtype.is_fp16():
        x = _semantic.cast(_semantic.cast(x, tl.float32), tl.float16, "rtz")
    return _encoded(x, _semantic)


def _decoded(x: tl.tensor, semantic: Any) -> tl.tensor:
    # Extended and shifted, the sign fills the two top bits, of which the second is cleared.
    bits = semantic.cast(semantic.bitcast(x, tl.int8), tl.int16)
    shifted = semantic.shl(bits, semantic.full(bits.shape, 7, tl.int16))
    return semantic.bitcast(semantic.and_(shifted, ~0x4000), tl.float16)


def _encoded(x: tl.tensor, semantic: Any) -> tl.tensor:
    """Ties round away from zero. All beyond 1.75, NaN too, becomes that."""
    bits = semantic.bitcast(x, tl.uint16)
    magnitude = semantic.and_(bits, 0x7FFF)
    largest = semantic.full(bits.shape, _LARGEST, tl.uint16)
    magnitude = semantic.minimum(magnitude, largest, tl.PropagateNan.NONE)
    rounded = semantic.add(semantic.mul(magnitude, 2, False), 0x80, False)
    signed = semantic.or_(rounded, semantic.and_(bits, 0x8000))
    high_byte = semantic.cast(semantic.lshr(signed, semantic.full(bits.shape, 8, tl.uint16)), tl.uint8)
    return semantic.bitcast(high_byte, tl.float8e4b15)
