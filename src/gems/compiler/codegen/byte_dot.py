"""`dp4a`: in each 32-bit lane, the dot product of two words' four bytes, added to a total.

The first word's bytes must be below 128 and the second's are signed. Every CPU's instruction is exact for
those, whether it takes the first as signed or not, and pairs of products fit 16 bits.
"""

from ...runtime.target import Target
from .registers import Reg, joined

_PAIRS = {"avx2": "avx2.pmadd.ub.sw", "avx512": "avx512.pmaddubs.w.512"}
_QUADS = {"avx2": "avx2.pmadd.wd", "avx512": "avx512.pmaddw.d.512"}


def dp4a(codes: Reg, values: Reg, total: Reg, target: Target) -> Reg:
    if total.lanes < target.lanes:
        return total + _without_instruction(codes, values)
    registers = zip(*(each.pieces(target.lanes) for each in (codes, values, total)), strict=True)
    return joined([_in_one_register(a, b, c, target) for a, b, c in registers])


def _in_one_register(codes: Reg, values: Reg, total: Reg, target: Target) -> Reg:
    code, lanes, isa = total.code, total.lanes, target.instruction_set
    if target.has("avx512vnni" if isa == "avx512" else "avxvnni"):
        return code.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", [total, codes, values], "i32", lanes)
    as_bytes = [codes.reinterpret("i8"), values.reinterpret("i8")]
    if target.has("dotprod"):
        return code.call("llvm.aarch64.neon.sdot.v4i32.v16i8", [total, *as_bytes], "i32", lanes)
    if isa in _PAIRS:
        pairs = code.call(f"llvm.x86.{_PAIRS[isa]}", as_bytes, "i16", 2 * lanes)
        return total + code.call(f"llvm.x86.{_QUADS[isa]}", [pairs, pairs.like(1)], "i32", lanes)
    return total + _without_instruction(codes, values)


def _without_instruction(codes: Reg, values: Reg) -> Reg:
    """Multiplies the low and the high byte of each 16-bit lane, which every CPU can, and adds neighbours."""
    a, b = (each.splat(each.lanes or 1).reinterpret("i16") for each in (codes, values))
    pairs = ((a & 0xFF) * (b << 8 >> 8) + (a >> 8) * (b >> 8)).reinterpret("i32")
    sums = (pairs << 16 >> 16) + (pairs >> 16)
    return sums if codes.lanes else sums.extract(0)
