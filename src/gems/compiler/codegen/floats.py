"""Conversions between float formats. Those narrower than f32 are held as integers of their width."""

import math
import operator
from dataclasses import dataclass
from functools import reduce

from ...runtime.errors import CompileError
from ...runtime.target import Target
from ..ir import Element
from .builder import Builder, Slot
from .registers import Reg, joined

_NAN_OR_SUBNORMAL = 0b1010_0001  # As `vfpclassps` numbers the classes.


@dataclass(frozen=True)
class _Format:
    mantissa: int
    bias: int
    largest: int  # The bits of the largest finite value.
    nan: int
    has_infinity: bool


_FORMATS = {
    "f16": _Format(10, 15, 0x7BFF, 0x7E00, True),
    "f8E5M2": _Format(2, 15, 0x7B, 0x7F, True),
    "f8E4M3FN": _Format(3, 7, 0x7E, 0x7F, False),
    "f8E5M2FNUZ": _Format(2, 16, 0x7F, 0x80, False),
    "f8E4M3FNUZ": _Format(3, 8, 0x7F, 0x80, False),
}


def register_type(element: Element) -> str:
    if element.is_narrow_float:
        return f"i{element.bits}"
    return {"f32": "float", "f64": "double"}.get(element.name, element.name)


def constant(code: Builder, element: Element, value: float, target: Target) -> Reg:
    if element.is_narrow_float and isinstance(value, float):
        return narrow(code.constant("float", value), element, target)
    return code.constant(register_type(element), value)


def widen(x: Reg, element: Element, target: Target) -> Reg:
    """To f32, exactly; other types pass through."""
    if not element.is_narrow_float:
        return x
    if element.name == "bf16":
        return (x.cast("zext", "i32") << 16).bitcast("float")
    if element.name == "f16" and target.converts_f16:
        return x.bitcast("half").cast("fpext", "float")
    form, sign = _format(element), 1 << (element.bits - 1)
    bits = x.cast("zext", "i32")
    magnitude = bits & (sign - 1)
    normal = ((magnitude << (23 - form.mantissa)) + ((127 - form.bias) << 23)).bitcast("float")
    subnormal = magnitude.cast("sitofp", "float") * 2.0 ** (1 - form.bias - form.mantissa)
    value = (magnitude < (1 << form.mantissa)).select(subnormal, normal)
    value = (bits.equals(sign) if form.nan == sign else magnitude > form.largest).select(math.nan, value)
    if form.has_infinity:
        value = magnitude.equals(form.largest + 1).select(math.inf, value)
    return (value.bitcast("i32") | ((bits & sign) << (32 - element.bits))).bitcast("float")


def narrow(x: Reg, element: Element, target: Target, toward_zero: bool = False) -> Reg:
    """From f32 or f64 to any float format, with one rounding."""
    if element.bits >= x.bits:
        return x.cast("fpext", register_type(element))
    if element.bits == 32:
        return _f32_toward_zero(x) if toward_zero else x.cast("fptrunc", "float")
    if x.bits == 64:
        # Rounding to odd: an inexact result gets its last bit set, so that the second rounding cannot meet
        # a false tie. See Boldo and Melquiond, "When double rounding is odd" (2005).
        truncated = _f32_toward_zero(x)
        inexact = truncated.cast("fpext", "double").compare("one", x)
        x = (truncated.bitcast("i32") | inexact.cast("zext", "i32")).bitcast("float")
    if element.name == "bf16":
        is_native = target.converts_bf16 and x.lanes >= target.lanes and not toward_zero
        return _to_bf16_natively(x, target.lanes) if is_native else _to_bf16(x, toward_zero)
    if element.name == "f16" and target.converts_f16 and not toward_zero:
        return x.cast("fptrunc", "half").bitcast("i16")
    return _encode(x, element, toward_zero)


def saturate(bits: Reg, element: Element) -> Reg:
    """Triton's rounding to fp8 gives the largest number even for an infinity, which e5m2 could hold."""
    if element.bits != 8 or not (form := _format(element)).has_infinity:
        return bits
    return (bits & 0x7F).equals(form.largest + 1).select(bits - 1, bits)


def _to_bf16(x: Reg, toward_zero: bool = False) -> Reg:
    bits = x.bitcast("i32")
    rounded = bits if toward_zero else _add_half_ulp(bits, 16)
    return x.is_nan().select(0x7FC0, rounded.binary("lshr", 16)).cast("trunc", "i16")


def _to_bf16_natively(x: Reg, lanes: int) -> Reg:
    """AVX512-BF16 flushes subnormals and keeps a NaN's payload, so a vector with either goes the long way."""
    code, pieces = x.code, x.pieces(lanes)
    assert isinstance(code, Builder)
    if len(pieces) == 1:
        halves = [code.call("llvm.x86.avx512bf16.cvtneps2bf16.512", pieces, "bfloat", lanes)]
    else:
        pairs = zip(pieces[1::2], pieces[::2], strict=True)
        halves = [
            code.call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", each, "bfloat", 2 * lanes) for each in pairs
        ]
    result, classes = Slot.holding(joined(halves).bitcast("i16")), code.constant("i32", _NAN_OR_SUBNORMAL)
    unusual = (code.call("llvm.x86.avx512.fpclass.ps.512", [each, classes], "i1", lanes) for each in pieces)
    with code.only_if(reduce(operator.or_, unusual).any()):
        result.set(_to_bf16(x))
    return result.get()


def _format(element: Element) -> _Format:
    if element.name not in _FORMATS:
        raise CompileError(f"the type {element} has no CPU lowering")
    return _FORMATS[element.name]


def _f32_toward_zero(x: Reg) -> Reg:
    nearest = x.cast("fptrunc", "float")
    overshot = nearest.cast("fpext", "double").intrinsic("fabs") > x.intrinsic("fabs")
    return (nearest.bitcast("i32") - overshot.cast("zext", "i32")).bitcast("float")


def _add_half_ulp(bits: Reg, dropped: int) -> Reg:
    """Makes the dropping of low bits round to nearest, ties to even."""
    return bits + (bits.binary("lshr", dropped) & 1) + ((1 << (dropped - 1)) - 1)


def _encode(x: Reg, element: Element, toward_zero: bool) -> Reg:
    """Converts fp32 to a narrow format with integer arithmetic.

    A normal number has its exponent rebiased and its low bits dropped. A subnormal one is counted in units of
    the smallest, and rounded by adding and subtracting 2^23. As on a GPU, a finite value beyond an fp8
    format's range becomes its largest.
    """
    form, sign = _format(element), 1 << (element.bits - 1)
    size, dropped = x.intrinsic("fabs"), 23 - form.mantissa
    rebiased = size.bitcast("i32") - ((127 - form.bias) << 23)
    normal = (rebiased if toward_zero else _add_half_ulp(rebiased, dropped)) >> dropped
    units = size * 2.0 ** (form.bias - 1 + form.mantissa)
    subnormal = (units if toward_zero else units + 2.0**23 - 2.0**23).cast("fptosi", "i32")
    magnitude = (size < 2.0 ** (1 - form.bias)).select(subnormal, normal)
    overflows_to_infinity = element.bits == 16 and not toward_zero
    magnitude = magnitude.intrinsic("smin", form.largest + overflows_to_infinity)
    if form.has_infinity:
        magnitude = size.equals(math.inf).select(form.largest + 1, magnitude)
    signed = magnitude | (x.bitcast("i32").binary("lshr", 32 - element.bits) & sign)
    if form.nan == sign:
        signed = magnitude.equals(0).select(0, signed)
    return x.is_nan().select(form.nan, signed).cast("trunc", f"i{element.bits}")
