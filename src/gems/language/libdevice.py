"""`gems.libdevice`: accurate maths under the same names in a kernel on every vendor.

Operands are tensors or Python numbers. A function computes and returns fp64 if a tensor operand is
fp64, else fp32; predicates return int1. Each call goes to the libdevice of the target being compiled
for, or to a portable formula where that lacks the function.
"""

from functools import partial as _partial

from ..interop.triton_builtins import forwarding as _forwarding
from . import formulas as _formulas

_forwarded = _partial(_forwarding.forwarded, formulas=_formulas.FALLBACKS)

ldexp = _forwarding.forwarded_ldexp(_formulas.FALLBACKS)
sqrt = _forwarded("sqrt_rn", "sqrt")  # CUDA's plain `sqrt` is an approximation.
isfinite = _forwarded("isfinite", is_predicate=True)
isinf = _forwarded("isinf", is_predicate=True)
isnan = _forwarded("isnan", is_predicate=True)
signbit = _forwarded("signbit", is_predicate=True)

div_rn = _forwarded("div_rn")
div_rz = _forwarded("div_rz")
fma = _forwarded("fma")
fmod = _forwarded("fmod")
copysign = _forwarded("copysign")
nextafter = _forwarded("nextafter")

rint = _forwarded("nearbyint", "rint")  # HIP's own `rint` does not compile in fp64.
nearbyint = _forwarded("nearbyint")
round = _forwarded("round")
floor = _forwarded("floor")
ceil = _forwarded("ceil")
trunc = _forwarded("trunc")

pow = _forwarded("pow")
hypot = _forwarded("hypot")
rsqrt = _forwarded("rsqrt")
cbrt = _forwarded("cbrt")
exp = _forwarded("exp")
exp2 = _forwarded("exp2")
exp10 = _forwarded("exp10")
expm1 = _forwarded("expm1")
log = _forwarded("log")
log2 = _forwarded("log2")
log10 = _forwarded("log10")
log1p = _forwarded("log1p")

sin = _forwarded("sin")
cos = _forwarded("cos")
tan = _forwarded("tan")
asin = _forwarded("asin")
acos = _forwarded("acos")
atan = _forwarded("atan")
atan2 = _forwarded("atan2")
sinh = _forwarded("sinh")
cosh = _forwarded("cosh")
tanh = _forwarded("tanh")
asinh = _forwarded("asinh")
acosh = _forwarded("acosh")
atanh = _forwarded("atanh")

erf = _forwarded("erf")
erfc = _forwarded("erfc")
erfcx = _forwarded("erfcx")
erfinv = _forwarded("erfinv")
lgamma = _forwarded("lgamma")
tgamma = _forwarded("tgamma")
j0 = _forwarded("j0")
j1 = _forwarded("j1")
y0 = _forwarded("y0")
y1 = _forwarded("y1")
