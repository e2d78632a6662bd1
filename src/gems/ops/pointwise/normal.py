"""The error function and the normal distribution."""

import triton
import triton.language as tl

from ...dispatch.pointwise import TO_FLOAT, pointwise
from ...interop.triton_builtins.forwarding import forwarded
from ...language import libdevice
from ...language.formulas import special
from .formulas import ROOT_HALF, WIDE

_normal_quantile = forwarded("normcdfinv", formulas=[special])  # HIP's libdevice lacks it.


@pointwise("erf", TO_FLOAT)
@triton.jit
def erf(x):
    return libdevice.erf(x)


@pointwise("erfc", TO_FLOAT)
@triton.jit
def erfc(x):
    return libdevice.erfc(x)


@pointwise("erfinv", TO_FLOAT)
@triton.jit
def erfinv(x):
    return libdevice.erfinv(x)


@pointwise("special_erfcx", WIDE)
@triton.jit
def erfcx(x):
    return libdevice.erfcx(x)


@pointwise("special_ndtri", WIDE)
@triton.jit
def ndtri(p):
    return _normal_quantile(p)


@pointwise("special_log_ndtr", WIDE)
@triton.jit
def log_ndtr(x):
    """The lower tail is scaled, so that it does not underflow before its logarithm is taken."""
    t = x * ROOT_HALF
    return tl.where(
        x < -1, libdevice.log(libdevice.erfcx(-t) / 2) - t * t, libdevice.log1p(libdevice.erfc(t) * -0.5)
    )
