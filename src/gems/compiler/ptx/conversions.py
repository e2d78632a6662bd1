"""`cvt`."""

from ..ir import BF16, F16, F32, F64, I32, Element, Value
from ..opset import TO_NEAREST_EVEN, TOWARD_ZERO
from .floats import DIRECTED, flushed, limited
from .instruction import Instruction
from .registers import BitBuilder
from .syntax import PtxError, Type, integer

# The modes that round to an integer: their names in codegen/rounding.py, and the functions that do the same.
_TO_INTEGER = {"rni": ("rn", "rint"), "rzi": ("rz", "trunc"), "rmi": ("rd", "floor"), "rpi": ("ru", "ceil")}
_LARGEST = {F16: 65504.0, BF16: 2.0**128 - 2.0**120}
_TF32_DROPPED = 13  # Bits of fp32's mantissa.


def convert(it: Instruction) -> Value:
    code = it.code
    if it.take("tf32"):
        return _to_tf32(it)
    if len(it.types) != 2:
        raise PtxError("needs two of the types that gems knows")
    target, source = it.types
    if source.lanes > target.lanes:
        raise PtxError("cannot make one number of a pair")
    if not (source.element.is_float or target.element.is_float):
        (x,) = it.sources(source)
        return _resized(code, x, source, target, saturates=bool(it.take("sat")))

    # Where two operands fill one register, the first goes into its high half.
    operands = it.sources(*[source] * (target.lanes // source.lanes))[::-1]
    elements = [x for operand in operands for x in it.elements(operand, source)]
    flushes, limit = it.take("ftz"), it.take("sat", "relu")
    if flushes and source.element == F32:
        elements = [flushed(code, x) for x in elements]
    if not target.element.is_float:
        return _float_to_integer(it, elements[0], target)

    mode = it.take("rn", *DIRECTED, *(_TO_INTEGER if source == target else ()))
    stays_finite = target.element.is_narrow_float and it.take("satfinite")
    results = []
    for x in elements:
        if source.element.is_float:
            x = _to_float(code, limited(code, x, limit), target.element, mode)
        else:
            x = limited(code, _integer_to_float(code, x, source, target.element, mode), limit)
        if stays_finite and (largest := _LARGEST.get(target.element)):  # fp8 always does.
            x = code.apply("maximumf", code.apply("minimumf", x, largest), -largest)
        results.append(flushed(code, x) if flushes and target.element == F32 else x)
    return code.pack(results)


def _range(type_: Type) -> tuple[int, int]:
    lowest = -(1 << type_.bits - 1) if type_.is_signed else 0
    return lowest, lowest + (1 << type_.bits) - 1


def _resized(code: BitBuilder, x: Value, source: Type, target: Type, saturates: bool) -> Value:
    (lowest, highest), (least, most) = _range(source), _range(target)
    if saturates and lowest < least:
        x = code.apply("maxsi", x, least)
    if saturates and highest > most:
        x = code.apply("minsi" if source.is_signed else "minui", x, most)
    return code.resize(x, target.bits, source.is_signed)


def _float_to_integer(it: Instruction, x: Value, target: Type) -> Value:
    """It saturates, with `.sat` or without."""
    if not (mode := it.take(*_TO_INTEGER)):
        raise PtxError("needs `.rni`, `.rzi`, `.rmi` or `.rpi`")
    wide = target._replace(element=integer(max(target.bits, 32)))
    symbol = f"fpto{'si' if target.is_signed else 'ui'}_{_TO_INTEGER[mode][0]}"
    return _resized(it.code, it.code.call(symbol, [x], wide.element), wide, target, saturates=True)


def _integer_to_float(code: BitBuilder, x: Value, source: Type, target: Element, mode: str) -> Value:
    if target.is_narrow_float:
        return _to_float(code, _integer_to_float(code, x, source, F64, mode), target, mode)
    name = "sitofp" if source.is_signed else "uitofp"
    return (
        code.call(f"{name}_{DIRECTED[mode]}", [x], target) if mode in DIRECTED else code.cast(name, x, target)
    )


def _to_float(code: BitBuilder, x: Value, target: Element, mode: str) -> Value:
    if mode in _TO_INTEGER:
        return code.call(_TO_INTEGER[mode][1], [x], target)
    if target.bits > x.element.bits:
        return code.cast("extf", x, target)
    if mode in ("rm", "rp"):
        if (x.element, target) != (F64, F32):
            raise PtxError(f"can round with `.{mode}` only from fp64 to fp32")
        return code.call(f"fptrunc_{DIRECTED[mode]}", [x], target)
    return code.cast("fp_to_fp", x, target, rounding=TOWARD_ZERO if mode == "rz" else TO_NEAREST_EVEN)


def _to_tf32(it: Instruction) -> Value:
    code, mode, (x,) = it.code, it.take("rna", "rn", "rz"), it.sources(Type(F32))
    bits, half = code.reinterpret(x, I32), 1 << _TF32_DROPPED - 1
    if mode == "rn":
        is_odd = code.apply("andi", code.apply("shrui", bits, _TF32_DROPPED), 1)
        bits = code.apply("addi", code.apply("addi", bits, half - 1), is_odd)
    elif mode == "rna":
        bits = code.apply("addi", bits, half)
    rounded = code.apply("andi", bits, -2 * half)
    return code.select(code.compare("uno", x, x), 0x7FFF_E000, rounded)
