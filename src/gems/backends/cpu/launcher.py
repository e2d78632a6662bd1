"""Launches kernels through gems' own CPU compiler: one native call each."""

from ...compiler.frontend.direct import compile_kernel
from ...compiler.runtime import Kernel
from ..launching import Bind, Launch


class NativeLauncher:
    def __init__(self) -> None:
        self.kernels: dict[str, Kernel] = {}

    def statement(self, launch: Launch, bind: Bind) -> str:
        key = launch.key(uses_alignment=False)
        if key not in self.kernels:
            self.kernels[key] = compile_kernel(launch.source(uses_alignment=False), key)
        kernel = self.kernels[key]
        if kernel.is_checked:
            sources = ", ".join(value.source for value in launch.values)
            owners = ", ".join(value.owner or "None" for value in launch.values)
            return f"{bind(kernel.launch_checked)}({bind(launch.grid)}, [{sources}], [{owners}])"
        arguments = ", ".join([bind(kernel.header(launch.grid)), *(value.source for value in launch.values)])
        run = f"{bind(kernel.run)}({bind(kernel.pack)}({arguments}))"
        return f"if status := {run}: {bind(kernel.fail)}(status, {bind(launch.grid)})"
