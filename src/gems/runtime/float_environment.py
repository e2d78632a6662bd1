"""The calling thread's floating-point modes: its rounding, and whether it flushes subnormals to zero."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_libc = ctypes.CDLL(None)
_FE_DFL_ENV = ctypes.c_void_p(-1)
_FENV_BYTES = 64  # `fenv_t` has 32 on x86-64, and 8 on AArch64.


@contextmanager
def default_float_environment() -> Iterator[None]:
    saved = ctypes.create_string_buffer(_FENV_BYTES)
    _libc.fegetenv(saved)
    try:
        _libc.fesetenv(_FE_DFL_ENV)
        yield
    finally:
        _libc.fesetenv(saved)
