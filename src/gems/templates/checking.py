"""Checks of a tensor's values, for the ops in which torch raises on a GPU too, where it mostly asserts."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..language.combiners import smaller
from ..meta.declining import require
from ..plan.builder import empty, host_call, on_cpu
from .elementwise import for_each
from .reduction import Reduction, reduce, shape_of


@triton.jit
def _assert_true(holds, active):
    tl.device_assert(holds | ~active, "invalid value")


def _decline_unless(holds: torch.Tensor) -> None:
    require(holds.item(), "invalid value")


def require_of_all(predicate: JITFunction, *operands: Any) -> None:
    """Leaves a call to torch unless `predicate(*operands)` holds everywhere. On a GPU that waits for it.

    Operands are as for `reduce`. No argument may have been written yet.
    """
    holds, dims = empty((), torch.bool), range(len(shape_of(operands)))
    reduce(Reduction(smaller, [1], [torch.int32], predicate), holds, operands, dims)
    if on_cpu():
        for_each(_assert_true, (), holds)
    else:
        host_call(_decline_unless, holds)
