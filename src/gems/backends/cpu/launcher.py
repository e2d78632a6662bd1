"""Launches kernels through gems' own CPU compiler: one native call each."""

import math
from collections.abc import Callable
from functools import partial

from ...compiler.loading import Kernel
from ...interop.triton_backend.direct import compile_kernel
from ...meta.symbolic import is_at_least
from ...runtime import threads
from ..launching import Executable, KernelCall, PackedCall, PythonCall, Value

# The compiler judges work by block sizes, of which a small tensor fills only a corner.
_FEWEST_ELEMENTS_FOR_THREADS = 4096


class NativeLauncher:
    uses_alignment, makes_packed_calls = False, True

    def __init__(self) -> None:
        self.kernels: dict[str, Kernel] = {}
        threads.stop_threads_before_forks()

    def load(self, call: KernelCall, scratch: Callable[[int], Value]) -> Executable:
        key = call.key(uses_alignment=False)
        if key not in self.kernels:
            self.kernels[key] = compile_kernel(call.source(uses_alignment=False), key)
        kernel = self.kernels[key]
        if kernel.is_checked:
            return PythonCall(partial(kernel.launch_checked, call.grid), call.values)
        has_work = is_at_least(math.prod(call.grid), kernel.fewest_programs_for_threads)
        return PackedCall(
            threads.launch_address(),
            kernel.header_words(
                call.grid, has_work * is_at_least(call.elements, _FEWEST_ELEMENTS_FOR_THREADS)
            ),
            # The kernel takes every float as a double.
            [each._replace(type="fp64") if each.type == "fp32" else each for each in call.values],
            partial(kernel.fail, grid=call.grid),
            can_assert=True,
            written=kernel.binary.written,
        )
