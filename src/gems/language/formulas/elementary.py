"""libdevice's elementary functions that C's library lacks, in plain Triton."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from ...interop.triton_builtins.forwarding import forwarded
from . import portable
from .portable import copysign, norm

_PI = tl.constexpr(3.141592653589793)

_rint = forwarded("nearbyint", formulas=[portable])


@triton.jit
def sinpi(argument):
    x = argument.to(tl.float64)
    turn = x - 2 * _rint(x * 0.5)
    folded = tl.where(tl.abs(turn) > 0.5, 1 - tl.abs(turn), tl.abs(turn))
    return copysign(libdevice.sin(folded * _PI), tl.where(folded == 0, x, turn)).to(argument.dtype)


@triton.jit
def cospi(argument):
    x = argument.to(tl.float64)
    return libdevice.sin((0.5 - tl.abs(x - 2 * _rint(x * 0.5))) * _PI).to(argument.dtype)


@triton.jit
def magnitude(x):
    return tl.abs(x)


@triton.jit
def rsqrt(x):
    return tl.rsqrt(x)


@triton.jit
def rsqrt_rn(x):
    """No fp32 operand lies near enough to a tie for fp64's error to matter."""
    return tl.rsqrt(x.to(tl.float64)).to(tl.float32)


@triton.jit
def rcbrt(x):
    return 1 / libdevice.cbrt(x)


@triton.jit
def rcp64h(x):
    """The reciprocal, from and to the high 32 bits alone."""
    inverse = 1 / libdevice.hiloint2double(libdevice.double2hiint(x), 0)
    return libdevice.hiloint2double(libdevice.double2hiint(inverse), 0)


@triton.jit
def saturatef(x):
    return tl.where(x > 0, tl.minimum(x, 1.0), 0.0)


@triton.jit
def fdim(x, y):
    return tl.where(x <= y, 0.0, x - y)


@triton.jit
def ilogb(x):
    return libdevice.double2int_rz(libdevice.logb(x).to(tl.float64))


@triton.jit
def llround(x):
    return libdevice.llrint(libdevice.round(x))


@triton.jit
def rhypot(x, y):
    return norm((x, y), True)


@triton.jit
def norm3d(x, y, z):
    return norm((x, y, z), False)


@triton.jit
def rnorm3d(x, y, z):
    return norm((x, y, z), True)


@triton.jit
def norm4d(x, y, z, w):
    return norm((x, y, z, w), False)


@triton.jit
def rnorm4d(x, y, z, w):
    return norm((x, y, z, w), True)
