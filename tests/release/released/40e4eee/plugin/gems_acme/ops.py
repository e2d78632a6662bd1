"""Overrides one op, as a vendor would whose device has no cosine."""

import triton

from gems import libdevice
from gems.plugin import TO_FLOAT, pointwise


@pointwise("cos", TO_FLOAT, vendor="acme")
@triton.jit
def cos_by_half_angle(x):
    sine = libdevice.sin(x / 2)
    return 1 - 2 * sine * sine
