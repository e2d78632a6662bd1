"""libdevice's functions in plain Triton, for the CPU and for any vendor whose own libdevice lacks one."""

from . import gamma, portable, special

FALLBACKS = (portable, special, gamma)
