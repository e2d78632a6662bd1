"""Asks for huge pages under large results.

Memory that large comes fresh from the operating system, and a fault for every 4 KiB of it costs more
than most kernels do.
"""

import mmap
from collections.abc import Callable
from typing import Any

import cffi
import torch

from ...interop import torch_internals

_HUGE_PAGE = 2 << 20
_ALWAYS_FRESH = 32 << 20  # glibc reuses smaller blocks, and there huge pages were measured to be slower.
_ffi = cffi.FFI()
_ffi.cdef("int madvise(uintptr_t, size_t, int);")
_libc: Any = _ffi.dlopen(None)
_allocate = torch_internals.allocator("cpu")


def allocator(size: int) -> Callable[..., torch.Tensor]:
    """For tensors of `size` bytes."""
    if size < _ALWAYS_FRESH:
        return _allocate

    def allocate_huge(*layout: Any) -> torch.Tensor:
        tensor = _allocate(*layout)
        # Only pages that lie wholly inside, so that no more memory is used. It is advice, and may fail.
        start, end = -(-tensor.data_ptr() // _HUGE_PAGE), (tensor.data_ptr() + size) // _HUGE_PAGE
        _libc.madvise(start * _HUGE_PAGE, (end - start) * _HUGE_PAGE, mmap.MADV_HUGEPAGE)
        return tensor

    return allocate_huge
