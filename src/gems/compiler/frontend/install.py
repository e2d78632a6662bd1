"""Makes stock Triton aware of the CPU back end."""

from triton.backends import Backend, backends

from .compiler import CPUBackend
from .driver import CPUDriver


def install() -> None:
    # Inductor and Dynamo look for this name. The triton-cpu fork has it already, and keeps it.
    backends.setdefault("cpu", Backend(CPUBackend, CPUDriver))
