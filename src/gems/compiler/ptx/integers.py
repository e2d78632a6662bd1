"""Integer arithmetic and operations on bits. Each function gives the value of the destination."""

from collections.abc import Callable

from ..ir import I32, Value
from .instruction import Instruction
from .registers import integer_literal
from .syntax import TYPES, PtxError, Type, integer

_U32 = TYPES["u32"]
_BINARY = {
    "add": "addi", "sub": "subi", "and": "andi", "or": "ori", "xor": "xori",
    "div": "div{sign}i", "rem": "rem{sign}i", "min": "min{sign}i", "max": "max{sign}i",
}  # fmt: skip


def _binary(it: Instruction) -> Value:
    name = _BINARY[it.name].format(sign="s" if it.type.is_signed else "u")
    return it.code.apply(name, *it.sources(it.type, it.type))


def _unary(it: Instruction) -> Value:
    code, (x,) = it.code, it.sources(it.type)
    formulas: dict[str, Callable[[], Value]] = {
        "not": lambda: code.apply("xori", x, -1),
        "neg": lambda: code.apply("subi", code.like(x, 0), x),
        "abs": lambda: code.apply("absi", x),
        "popc": lambda: code.call("ctpop", [x], I32),
        "clz": lambda: code.call("ctlz", [x], I32),
        "brev": lambda: code.call("bitreverse", [x], x.element),
    }
    return formulas[it.name]()


def _multiply(it: Instruction) -> Value:
    code, factor, part = it.code, it.type, it.take("lo", "hi", "wide")
    if not part or (part != "lo" and factor.bits == 64):
        raise PtxError("needs `.lo`, or with up to 32 bits `.hi` or `.wide`")
    addends = [Type(integer(2 * factor.bits)) if part == "wide" else factor] * (it.name == "mad")
    x, y, *addend = it.sources(factor, factor, *addends)
    if part != "lo":
        x, y = (code.resize(each, 2 * factor.bits, factor.is_signed) for each in (x, y))
    product = code.apply("muli", x, y)
    if part == "hi":
        product = code.unpack(product, factor.element, 2)[1]
    return code.apply("addi", product, *addend) if addend else product


def _right_shift(it: Instruction) -> str:
    return "shrsi" if it.type.is_signed else "shrui"


def _count(it: Instruction, count: Value) -> Value:
    """A number of bits, in the instruction's type and at most its width."""
    return it.code.resize(it.code.apply("minui", count, it.type.bits), it.type.bits)


def _shift(it: Instruction) -> Value:
    x, count = it.sources(it.type, _U32)
    return it.code.apply("shli" if it.name == "shl" else _right_shift(it), x, _count(it, count))


def _funnel_shift(it: Instruction) -> Value:
    code, direction, mode = it.code, it.take("l", "r"), it.take("wrap", "clamp")
    if not (direction and mode):
        raise PtxError("needs `.l` or `.r`, and `.wrap` or `.clamp`")
    low, high, count = it.sources(_U32, _U32, _U32)
    count = code.apply("andi", count, 31) if mode == "wrap" else code.apply("minui", count, 32)
    shifted = code.apply(
        "shli" if direction == "l" else "shrui", code.pack([low, high]), code.resize(count, 64)
    )
    return code.unpack(shifted, I32, 2)[direction == "l"]


def _extract_field(it: Instruction) -> Value:
    code, (x, *field) = it.code, it.sources(it.type, _U32, _U32)
    start, length = (_count(it, code.apply("andi", each, 0xFF)) for each in field)
    spare = code.apply("subi", code.like(x, it.type.bits), length)
    at_top = code.apply("shli", code.apply(_right_shift(it), x, start), spare)
    return code.apply(_right_shift(it), at_top, spare)


def _insert_field(it: Instruction) -> Value:
    code, (new, old, *field) = it.code, it.sources(it.type, it.type, _U32, _U32)
    start, length = (_count(it, code.apply("andi", each, 0xFF)) for each in field)
    ones = code.apply("subi", code.apply("shli", code.like(old, 1), length), 1)
    return _blend(it, code.apply("shli", ones, start), code.apply("shli", new, start), old)


def _blend(it: Instruction, mask: Value, where_set: Value, where_clear: Value) -> Value:
    code = it.code
    return code.apply(
        "xori", where_clear, code.apply("andi", mask, code.apply("xori", where_set, where_clear))
    )


def _truth_table(it: Instruction) -> Value:
    """Bit `4a + 2b + c` of the last operand is the result for those bits of the other three."""
    a, b, c, _ = it.sources(*[_U32] * 4)
    if (table := integer_literal(it.operands[-1])) is None:
        raise PtxError("needs a number as its truth table")
    rows = [it.code.like(a, -(table >> row & 1)) for row in range(8)]
    for x in (c, b, a):
        rows = [_blend(it, x, one, zero) for zero, one in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]


def _permute_bytes(it: Instruction) -> Value:
    """Each nibble of the last operand picks one of eight bytes, or with its top bit that byte's sign."""
    code, (low, high, selectors) = it.code, it.sources(_U32, _U32, _U32)
    both, picked = code.pack([low, high]), []
    for k in range(4):
        nibble = code.apply("shrui", selectors, 4 * k)
        start = code.resize(code.apply("shli", code.apply("andi", nibble, 7), 3), 64)
        byte = code.resize(code.apply("shrui", both, start), 8)
        takes_sign = code.compare("ne", code.apply("andi", nibble, 8), 0)
        picked.append(code.select(takes_sign, code.apply("shrsi", byte, 7), byte))
    return code.pack(picked)


INSTRUCTIONS: dict[str, Callable[[Instruction], Value]] = {
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(("not", "neg", "abs", "popc", "clz", "brev"), _unary),
    **dict.fromkeys(("mul", "mad"), _multiply),
    **dict.fromkeys(("shl", "shr"), _shift),
    "shf": _funnel_shift,
    "bfe": _extract_field,
    "bfi": _insert_field,
    "lop3": _truth_table,
    "prmt": _permute_bytes,
}
