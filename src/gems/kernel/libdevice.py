"""`gems.libdevice`: accurate maths under the same names in a kernel on every vendor.

Operands are tensors or Python numbers. A function computes and returns fp64 if a tensor operand is
fp64, else fp32; predicates return int1. Each call goes to the libdevice of the target being compiled
for, or to a portable formula where that lacks the function.
"""

from ..compiler.frontend.libdevice.forwarding import forwarded, forwarded_ldexp

ldexp = forwarded_ldexp
sqrt = forwarded("sqrt_rn", "sqrt")  # CUDA's plain `sqrt` is an approximation.
isfinite = forwarded("isfinite", is_predicate=True)
isinf = forwarded("isinf", is_predicate=True)
isnan = forwarded("isnan", is_predicate=True)
signbit = forwarded("signbit", is_predicate=True)

div_rn = forwarded("div_rn")
div_rz = forwarded("div_rz")
fma = forwarded("fma")
fmod = forwarded("fmod")
copysign = forwarded("copysign")
nextafter = forwarded("nextafter")

rint = forwarded("nearbyint", "rint")  # HIP's own `rint` does not compile in fp64.
nearbyint = forwarded("nearbyint")
round = forwarded("round")
floor = forwarded("floor")
ceil = forwarded("ceil")
trunc = forwarded("trunc")

pow = forwarded("pow")
hypot = forwarded("hypot")
rsqrt = forwarded("rsqrt")
cbrt = forwarded("cbrt")
exp = forwarded("exp")
exp2 = forwarded("exp2")
exp10 = forwarded("exp10")
expm1 = forwarded("expm1")
log = forwarded("log")
log2 = forwarded("log2")
log10 = forwarded("log10")
log1p = forwarded("log1p")

sin = forwarded("sin")
cos = forwarded("cos")
tan = forwarded("tan")
asin = forwarded("asin")
acos = forwarded("acos")
atan = forwarded("atan")
atan2 = forwarded("atan2")
sinh = forwarded("sinh")
cosh = forwarded("cosh")
tanh = forwarded("tanh")
asinh = forwarded("asinh")
acosh = forwarded("acosh")
atanh = forwarded("atanh")

erf = forwarded("erf")
erfc = forwarded("erfc")
erfcx = forwarded("erfcx")
erfinv = forwarded("erfinv")
lgamma = forwarded("lgamma")
tgamma = forwarded("tgamma")
j0 = forwarded("j0")
j1 = forwarded("j1")
y0 = forwarded("y0")
y1 = forwarded("y1")
