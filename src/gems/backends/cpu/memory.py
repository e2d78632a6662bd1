"""Asks for huge pages under large results.

Memory that large comes fresh from the operating system, and a fault for every 4 KiB of it costs more
than most kernels do.
"""

import mmap
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ...interop import torch_internals
from ...runtime import libc, native

ALWAYS_FRESH = 32 << 20  # glibc reuses smaller blocks, and there huge pages were measured to be slower.
_HUGE_PAGE = 2 << 20
_allocate = torch_internals.allocator("cpu")


def advise_huge_pages(address: int, size: int) -> None:
    """Native code. Only pages that lie wholly inside, so that no more memory is used. The advice may fail."""
    start, end = -(-address // _HUGE_PAGE), (address + size) // _HUGE_PAGE
    libc.madvise(start * _HUGE_PAGE, (end - start) * _HUGE_PAGE, mmap.MADV_HUGEPAGE)


@cache
def _advise() -> Callable[[int, int], None]:
    return native.load(advise_huge_pages).function(advise_huge_pages)


def allocator(size: int) -> Callable[..., torch.Tensor]:
    """For tensors of `size` bytes."""
    if size < ALWAYS_FRESH:
        return _allocate
    advise = _advise()

    def allocate_huge(*layout: Any) -> torch.Tensor:
        tensor = _allocate(*layout)
        advise(tensor.data_ptr(), size)
        return tensor

    return allocate_huge
