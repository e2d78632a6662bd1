"""Circular and hyperbolic functions."""

import triton

from ...kernel import libdevice
from ...kernel.pointwise import TO_FLOAT, pointwise


@pointwise("cos", TO_FLOAT)
@triton.jit
def cos(x):
    return libdevice.cos(x)
