"""Floating-point arithmetic. `.approx` gets the accurate function, which is within the GPU's error."""

from ..ir import F16, F64, Value
from .instruction import Instruction
from .registers import BitBuilder

# PTX's directed rounding modes, under the names in codegen/rounding.py.
DIRECTED = {"rz": "rz", "rm": "rd", "rp": "ru"}
ARITIES = {
    **dict.fromkeys("neg abs rcp sqrt rsqrt ex2 lg2 sin cos tanh".split(), 1),
    **dict.fromkeys("add sub mul div min max copysign".split(), 2),
    **dict.fromkeys(("fma", "mad"), 3),
}

_ROUNDED = frozenset("add sub mul div rcp sqrt fma".split())
_OPS = {
    **{name: f"{name}f" for name in "add sub mul div neg abs".split()},
    **{name: name for name in "sqrt rsqrt sin cos".split()},
    "ex2": "exp2",
    "lg2": "log2",
}


def arithmetic(it: Instruction) -> Value:
    code, type_, name = it.code, it.type, "fma" if it.name == "mad" else it.name
    mode = it.take(
        "rn", "approx", "full", *(() if type_.element.is_narrow_float or name not in _ROUNDED else DIRECTED)
    )
    flushes, limit = it.take("ftz"), it.take("sat", "relu")
    keeps_nan = name in ("min", "max") and it.take("NaN")
    of_magnitudes = name in ("min", "max") and it.take("xorsign") and it.take("abs")

    def compute(*operands: Value) -> Value:
        if mode in DIRECTED:
            return code.call(f"{name}_{DIRECTED[mode]}", list(operands), type_.element)
        if name in ("min", "max"):
            return _extreme(code, name, operands[0], operands[1], bool(keeps_nan), bool(of_magnitudes))
        return _nearest(code, name, *operands)

    results = []
    for operands in zip(*(it.elements(x, type_) for x in it.sources(*[type_] * ARITIES[name])), strict=True):
        result = (
            flushed(code, compute(*(flushed(code, x) for x in operands))) if flushes else compute(*operands)
        )
        results.append(limited(code, result, limit))
    return code.pack(results)


def _nearest(code: BitBuilder, name: str, x: Value, *others: Value) -> Value:
    if name in _OPS:
        return code.apply(_OPS[name], x, *others)
    if name == "rcp":
        return code.apply("divf", code.like(x, 1), x)
    if name == "tanh":
        return code.call("tanh", [x], x.element)
    if name == "copysign":  # The sign comes first.
        return code.call("copysign", [*others, x], x.element)
    wide = F64 if x.element.is_narrow_float else x.element  # In fp32, a half type would be rounded twice.
    return code.cast(
        "truncf", code.apply("fma", *(code.cast("extf", y, wide) for y in (x, *others))), x.element
    )


def _extreme(code: BitBuilder, name: str, x: Value, y: Value, keeps_nan: bool, of_magnitudes: bool) -> Value:
    if of_magnitudes:
        size = _extreme(code, name, code.apply("absf", x), code.apply("absf", y), keeps_nan, False)
        sign = code.apply("xori", *(code.resize(each, x.element.bits) for each in (x, y)))
        return code.call("copysign", [size, code.reinterpret(sign, x.element)], x.element)
    if not keeps_nan:  # `minnumf` would do that, but it leaves the order of the two zeros open.
        x = code.select(code.compare("uno", x, x), y, x)
        y = code.select(code.compare("uno", y, y), x, y)
    return code.apply(f"{name}imumf", x, y)


def flushed(code: BitBuilder, x: Value) -> Value:
    """`.ftz`: a subnormal number becomes a zero of its sign."""
    smallest_normal = 2.0 ** {F16: -14, F64: -1022}.get(x.element, -126)
    return code.select(
        code.compare("olt", code.apply("absf", x), smallest_normal), code.apply("mulf", x, 0), x
    )


def limited(code: BitBuilder, x: Value, limit: str) -> Value:
    """`.sat` clamps to [0, 1] and makes 0 of NaN. `.relu` keeps NaN."""
    if limit == "sat":
        return code.select(code.compare("ogt", x, 0), code.apply("minimumf", x, 1), 0)
    return code.apply("maximumf", x, 0) if limit == "relu" else x
