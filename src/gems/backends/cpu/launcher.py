"""Launches kernels through gems' own CPU compiler: one native call each."""

from ...compiler.loading import Kernel
from ...interop.triton_backend.direct import compile_kernel
from ...runtime.threads import stop_threads_before_forks
from ..launching import Bind, Launch

# The compiler judges work by block sizes, of which a small tensor fills only a corner.
_FEWEST_ELEMENTS_FOR_THREADS = 4096


class NativeLauncher:
    def __init__(self) -> None:
        self.kernels: dict[str, Kernel] = {}
        stop_threads_before_forks()

    def statement(self, launch: Launch, bind: Bind) -> str:
        key = launch.key(uses_alignment=False)
        if key not in self.kernels:
            self.kernels[key] = compile_kernel(launch.source(uses_alignment=False), key)
        kernel = self.kernels[key]
        if kernel.is_checked:
            sources = ", ".join(value.source for value in launch.values)
            owners = ", ".join(value.owner or "None" for value in launch.values)
            return f"{bind(kernel.launch_checked)}({bind(launch.grid)}, [{sources}], [{owners}])"
        header = kernel.header(launch.grid, alone=launch.elements < _FEWEST_ELEMENTS_FOR_THREADS)
        arguments = ", ".join([bind(header), *(value.source for value in launch.values)])
        run = f"{bind(kernel.run)}({bind(kernel.pack)}({arguments}))"
        return f"if status := {run}: {bind(kernel.fail)}(status, {bind(launch.grid)})"
