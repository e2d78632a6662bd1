"""One elementwise op on scalars or vectors."""

import operator
from collections.abc import Callable
from functools import partial

from ...runtime.target import Target
from ..ir import Op, Region, Value
from ..opset import FLOAT_PREDICATES, INTEGER_PREDICATES, TOWARD_ZERO
from . import floats
from .builder import Builder
from .functions import call_function
from .registers import Reg

_FUNCTIONS = {
    **{name: name for name in "exp exp2 log log2 sin cos erf sqrt floor ceil fma".split()},
    "precise_sqrt": "sqrt",
    "absf": "fabs",
    "remf": "fmod",
}
_PROPAGATE_NAN = 0xFFFF


def _divide(instruction: str, x: Reg, y: Reg) -> Reg:
    """Never traps, since masked-off lanes hold anything: x / 0 is x, and INT_MIN / -1 wraps."""
    is_signed, is_quotient = instruction[0] == "s", instruction.endswith("div")
    if y.constant not in (None, 0, -1):
        return x.binary(instruction, y)
    negates = y.equals(-1) & int(is_signed)
    divisor = (negates | y.equals(0)).select(1, y)
    if x.bits <= 32 and (x.lanes or y.lanes):
        # CPUs divide vectors of floats only; fp64 has the digits to be exact.
        kind = "si" if is_signed else "ui"
        exact = x.cast(f"{kind}tofp", "double") / divisor.cast(f"{kind}tofp", "double")
        quotient = exact.cast(f"fpto{kind}", x.element)
        result = quotient if is_quotient else x - quotient * divisor
    else:
        result = x.binary(instruction, divisor)
    return negates.select(-x, result) if is_quotient else result


def _shift(instruction: str, x: Reg, count: Reg) -> Reg:
    """A count beyond the width shifts everything out, as on a GPU."""
    if count.constant is not None and 0 <= count.constant < x.bits:
        return x.binary(instruction, count)
    shifted = x.binary(instruction, count.intrinsic("umin", x.bits - 1))
    return shifted if instruction == "ashr" else count.compare("ult", x.bits).select(shifted, 0)


def _multiply_high(x: Reg, y: Reg) -> Reg:
    wide = f"i{2 * x.bits}"
    return (x.cast("zext", wide) * y.cast("zext", wide)).binary("lshr", x.bits).cast("trunc", x.element)


def _intrinsic(name: str) -> Callable[[Reg, Reg], Reg]:
    return lambda x, y: x.intrinsic(name, y)


_PLAIN: dict[str, Callable[..., Reg]] = {
    **dict.fromkeys(("addf", "addi"), operator.add),
    **dict.fromkeys(("subf", "subi"), operator.sub),
    **dict.fromkeys(("mulf", "muli"), operator.mul),
    **dict.fromkeys(("divf", "precise_divf", "approx_divf"), operator.truediv),
    "negf": operator.neg,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    **{f"{op}{sign}i": partial(_divide, sign + op) for op in ("div", "rem") for sign in "su"},
    **{f"{op}{sign}i": _intrinsic(sign + op) for op in ("min", "max") for sign in "su"},
    **{f"{op}f": _intrinsic(op) for op in ("minimum", "maximum", "minnum", "maxnum")},
    "shli": partial(_shift, "shl"),
    "shrsi": partial(_shift, "ashr"),
    "shrui": partial(_shift, "lshr"),
    "mulhiui": _multiply_high,
    "absi": lambda x: (x < 0).select(-x, x),
    "rsqrt": lambda x: 1.0 / x.intrinsic("sqrt"),
    **dict.fromkeys(("extf", "truncf", "fp_to_fp"), lambda x: x),
}
_CASTS = {
    "extsi": "sext", "extui": "zext", "trunci": "trunc", "sitofp": "sitofp", "uitofp": "uitofp",
    "int_to_ptr": "inttoptr", "ptr_to_int": "ptrtoint",
}  # fmt: skip


class Elementwise:
    def __init__(self, code: Builder, target: Target, scalars: dict[Value, Reg]) -> None:
        self.code, self.target, self.scalars = code, target, scalars

    def constant(self, op: Op) -> Reg:
        if op.name == "poison":
            return self.code.zero(floats.register_type(op.result.element))
        return floats.constant(self.code, op.result.element, op.attributes["value"], self.target)

    def apply(self, op: Op, operands: list[Reg]) -> list[Reg]:
        element = op.result.element
        if op.name == "map_elementwise":
            return self.region(op.regions[0], operands, self.scalars)
        if op.name == "select":
            return [operands[0].select(*operands[1:])]
        if op.name == "bitcast":
            return [operands[0].bitcast(floats.register_type(element))]
        if op.name == "addptr":
            assert element.pointee
            return [operands[0].advanced(operands[1].resize("i64") * element.pointee.size)]
        wide = [floats.widen(x, v.element, self.target) for x, v in zip(operands, op.operands, strict=True)]
        result = self._compute(
            op, wide, "float" if element.is_narrow_float else floats.register_type(element)
        )
        if element.is_float:
            toward_zero = op.attributes.get("rounding") == TOWARD_ZERO
            result = floats.narrow(result, element, self.target, toward_zero)
            if op.name == "fp_to_fp" and not toward_zero:
                result = floats.saturate(result, element)
        return [result]

    def region(self, region: Region, arguments: list[Reg], outer: dict[Value, Reg]) -> list[Reg]:
        """Evaluates a scalar function for every lane at once: both arms of an `if` run."""
        values = outer | dict(zip(region.arguments, arguments, strict=True))
        for op in region.ops[:-1]:
            operands = [values[operand] for operand in op.operands]
            if op.name == "if":
                arms = zip(*(self.region(arm, [], values) for arm in op.regions), strict=True)
                results = [operands[0].select(yes, no) for yes, no in arms]
            elif op.name in ("constant", "poison"):
                results = [self.constant(op)]
            else:
                results = self.apply(op, operands)
            values.update(zip(op.results, results, strict=True))
        return [values[value] for value in region.yielded]

    def _compute(self, op: Op, operands: list[Reg], result: str) -> Reg:
        name, x = op.name, operands[0]
        if name in _PLAIN:
            return _PLAIN[name](*operands)
        if name in _CASTS:
            return x.resize(result) if name == "extsi" else x.cast(_CASTS[name], result)
        if name in ("fptosi", "fptoui"):
            return x.cast(name, result).freeze()
        if name in ("cmpi", "cmpf"):
            predicates = INTEGER_PREDICATES if name == "cmpi" else FLOAT_PREDICATES
            return x.compare(predicates[op.attributes["predicate"]], operands[1])
        if name == "clampf":
            suffix = "imum" if op.attributes["propagateNan"] == _PROPAGATE_NAN else "num"
            return x.intrinsic(f"max{suffix}", operands[1]).intrinsic(f"min{suffix}", operands[2])
        return call_function(
            self.code, _FUNCTIONS.get(name) or op.attributes["symbol"], operands, result, self.target
        )
