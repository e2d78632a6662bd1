"""Makes stock Triton aware of the CPU back end."""

import os
from functools import cache

from triton.backends import Backend, backends
from triton.compiler import ASTSource

from ...runtime.locks import compiling
from . import inductor, routing, triton_cache
from .compiler import CPUBackend
from .driver import CPUDriver


def has_fork() -> bool:
    """Whether this Triton is the triton-cpu fork, which has a CPU back end of its own."""
    return "cpu" in backends and backends["cpu"].compiler is not CPUBackend


@cache
def install() -> None:
    triton_cache.check_entries()
    # Every way to compile a user's kernel passes through these two, for its key and for its IR.
    ASTSource.hash = compiling()(ASTSource.hash)
    ASTSource.make_ir = compiling()(ASTSource.make_ir)
    if has_fork():
        return
    backends["cpu"] = Backend(CPUBackend, CPUDriver)  # Inductor and Dynamo look for this name.
    routing.route_by_device()
    inductor.reach_workers()


def cpu_compiler() -> str:
    """What compiles gems' own ops for a CPU: "gems", or "triton-cpu" if GEMS_CPU_COMPILER says so."""
    name = os.environ.get("GEMS_CPU_COMPILER", "").strip().lower() or "gems"
    if name not in ("gems", "triton-cpu"):
        raise ValueError(f"GEMS_CPU_COMPILER={name!r} is not a compiler: choose from gems, triton-cpu")
    if name == "triton-cpu" and not has_fork():
        raise RuntimeError(
            "GEMS_CPU_COMPILER=triton-cpu, but the installed Triton is not that fork: "
            "build it from source, or unset the variable"
        )
    return name
