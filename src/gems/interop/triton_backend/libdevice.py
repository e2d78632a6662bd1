"""The module that stands in for `triton.language.extra.libdevice` on a CPU. Types are as on CUDA."""

from typing import Any

from triton.language import float32 as f32
from triton.language import float64 as f64
from triton.language import int1
from triton.language import int32 as i32
from triton.language import int64 as i64
from triton.language import uint32 as u32
from triton.language import uint64 as u64

from ...language.formulas import elementary, integers, portable, special
from ..triton_builtins.declare import of_floats, power, reinterpreting, typed

_C_FUNCTIONS = {
    1: """
        sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 exp10 expm1 log log2 log10
        log1p logb cbrt sqrt erf erfc tgamma lgamma j0 j1 y0 y1 floor ceil trunc rint round
    """,
    2: "atan2 fmod remainder hypot copysign nextafter",
    3: "fma",
}
_FORMULAS = [
    (special, 1, "erfcx erfinv erfcinv normcdf normcdfinv cyl_bessel_i0 cyl_bessel_i1"),
    (elementary, 1, "sinpi cospi rsqrt rcbrt"),
    (elementary, 2, "fdim rhypot"),
    (elementary, 3, "norm3d rnorm3d"),
    (elementary, 4, "norm4d rnorm4d"),
]
_ARITHMETIC = {"add": 2, "sub": 2, "mul": 2, "div": 2, "rcp": 1, "sqrt": 1, "fma": 3}
_FLOATS = {"float": f32, "double": f64}
_INTEGERS = {"int": ("si", i32), "uint": ("ui", u32), "ll": ("si", i64), "ull": ("ui", u64)}


def _in_mode(mode: str) -> dict[str, Any]:
    table = {name: of_floats(f"{name}_{mode}", arity) for name, arity in _ARITHMETIC.items()}
    table["double2float"] = typed(f"fptrunc_{mode}", [f64], result=f32)
    for float_name, float_type in _FLOATS.items():
        for name, (kind, integer) in _INTEGERS.items():
            signed = i32 if integer.primitive_bitwidth == 32 else i64  # As on CUDA, for unsigned results too.
            table[f"{float_name}2{name}"] = typed(f"fpto{kind}_{mode}", [float_type], result=signed)
            table[f"{name}2{float_name}"] = typed(f"{kind}tofp_{mode}", [integer], result=float_type)
    return {f"{name}_{mode}": function for name, function in table.items()}


globals().update(
    {name: of_floats(name, arity) for arity, names in _C_FUNCTIONS.items() for name in names.split()},
    **{
        name: of_floats(getattr(home, name), arity)
        for home, arity, names in _FORMULAS
        for name in names.split()
    },
    **{name: function for mode in ("rn", "rz", "rd", "ru") for name, function in _in_mode(mode).items()},
    # A CPU has no faster, rougher instruction for these.
    **{f"fast_{name}f": typed(name, [f32]) for name in "sin cos tan tanh exp exp10 log log2 log10".split()},
)
fast_powf = typed("pow", [f32, f32])
fast_dividef = typed("div_rn", [f32, f32])

pow = power
abs = typed(elementary.magnitude, [i32], [i64], [f32], [f64])
nearbyint = of_floats("rint")
ldexp = scalbn = typed(portable.ldexp, [f32, i32], [f64, i32])
jn = typed("jn", [i32, f32], [i32, f64])
yn = typed("yn", [i32, f32], [i32, f64])
rsqrt_rn = typed(elementary.rsqrt_rn, [f32])
saturatef = typed(elementary.saturatef, [f32])
rcp64h = typed(elementary.rcp64h, [f64])

isnan = of_floats(portable.isnan, result=int1)
isinf = of_floats(portable.isinf, result=int1)
finitef = isfinited = of_floats(portable.isfinite, result=int1)
signbit = of_floats(portable.signbit, result=i32)
ilogb = of_floats(elementary.ilogb)
llrint = of_floats("fptosi_rn", result=i64)
llround = of_floats(elementary.llround)

int_as_float, float_as_int = reinterpreting(i32, f32), reinterpreting(f32, i32)
uint_as_float, float_as_uint = reinterpreting(u32, f32), float_as_int
longlong_as_double, double_as_longlong = reinterpreting(i64, f64), reinterpreting(f64, i64)
hiloint2double = typed(integers.hiloint2double, [i32, i32])
double2hiint = typed(integers.double2hiint, [f64])
double2loint = typed(integers.double2loint, [f64])

clz = typed("ctlz", [i32], [i64], result=i32)
popc = typed("ctpop", [i32], [i64], result=i32)
brev = typed("bitreverse", [i32], [i64])
ffs = typed(integers.ffs, [i32], [i64])
byte_perm = typed(integers.byte_perm, [i32] * 3)
mulhi = typed(integers.mulhi, [i32] * 2, [u32] * 2, [i64] * 2, [u64] * 2)
mul24 = typed(integers.mul24, [i32] * 2, [u32] * 2)
hadd = typed(integers.hadd, [i32] * 2, [u32] * 2)
rhadd = typed(integers.rhadd, [i32] * 2, [u32] * 2)
sad = typed(integers.sad, [i32, i32, u32], [u32] * 3)

gems_dp4a = typed("dp4a", [i32] * 3)  # For language/bytes.py; CUDA's libdevice has none.
