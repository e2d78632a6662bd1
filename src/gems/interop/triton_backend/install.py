"""Makes stock Triton aware of the CPU back end, through hooks that each say what they rely on.

gems' own ops need none of them on a CPU: `direct.py` compiles those.
"""

import inspect
import os
import pkgutil
import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import triton
from triton.backends import Backend, backends
from triton.compiler import ASTSource

from ...environment import is_switched_on
from ...runtime.locks import compiling
from . import autotuning, extra_cpu, inductor, routing, triton_cache
from .driver import CPUDriver
from .gpu_options import GPUCompatibleBackend

NEWEST_TESTED_TRITON = "3.9"


class Hook(NamedTuple):
    apply: Callable[[], None]
    purpose: str
    # What it patches or reads, by path under `triton`, with the parameters that it passes by name.
    relies_on: dict[str, tuple[str, ...]]
    is_for_a_fork_too: bool = False


def _lock_compiles() -> None:
    # Every way to compile a user's kernel passes through these two, for its key and for its IR.
    ASTSource.hash = compiling()(ASTSource.hash)
    ASTSource.make_ir = compiling()(ASTSource.make_ir)


def _register() -> None:
    backends["cpu"] = Backend(GPUCompatibleBackend, CPUDriver)  # Inductor and Dynamo look for this name.
    extra_cpu.provide()
    inductor.reach_workers()


_DRIVER = "runtime.driver:driver"
_HOOKS = (
    Hook(
        triton_cache.check_entries,
        "checksums in Triton's cache",
        {"compiler.compiler:get_cache_manager": (), f"{_DRIVER}._active": ()},
        is_for_a_fork_too=True,
    ),
    Hook(
        _lock_compiles,
        "compiling safely beside forks",
        {"compiler:ASTSource.hash": (), "compiler:ASTSource.make_ir": ()},
        is_for_a_fork_too=True,
    ),
    Hook(_register, "your kernels on a CPU", {"backends:Backend": ("compiler", "driver")}),
    Hook(
        routing.route_by_device,
        "fast CPU launches, and CPU launches beside a GPU",
        {
            "runtime:JITFunction.run": ("grid", "warmup"),
            "runtime:Autotuner.run": (),
            "compiler:CompiledKernel._init_handles": (),
            f"{_DRIVER}.__class__.active.fget": (),
            f"{_DRIVER}._active": (),
            f"{_DRIVER}._default": (),
            "knobs:runtime.add_stages_inspection_hook": (),
            "knobs:runtime.launch_enter_hook": (),
            "knobs:runtime.launch_exit_hook": (),
        },
    ),
    Hook(
        autotuning.narrow_configs,
        "merging autotune configs, and GEMS_AUTOTUNE",
        {
            "runtime:Autotuner.prune_configs": ("kwargs",),
            "runtime:Autotuner._bench": (),
            "runtime:Config.all_kwargs": (),
            f"{_DRIVER}._active": (),
        },
    ),
)


def _is_there(path: str, parameters: tuple[str, ...]) -> bool:
    try:
        found = pkgutil.resolve_name(f"triton.{path}")
    except (ImportError, AttributeError):
        return False
    return not parameters or {*parameters} <= inspect.signature(found).parameters.keys()


def has_fork() -> bool:
    """Whether this Triton is the triton-cpu fork, which has a CPU back end of its own."""
    return "cpu" in backends and backends["cpu"].compiler is not GPUCompatibleBackend


def are_hooks_wanted() -> bool:
    return is_switched_on("GEMS_TRITON_HOOKS", default=True)


@cache
def install() -> None:
    if not are_hooks_wanted():
        return
    misfits = []
    for hook in [hook for hook in _HOOKS if hook.is_for_a_fork_too or not has_fork()]:
        if changed := [path for path, names in hook.relies_on.items() if not _is_there(path, names)]:
            misfits.append(f"{hook.purpose} (triton.{changed[0].replace(':', '.')} has changed)")
        else:
            hook.apply()
    if misfits:
        warnings.warn(
            f"gems is tested up to Triton {NEWEST_TESTED_TRITON}. With Triton {triton.__version__} it goes "
            f"without: {'; '.join(misfits)}. Its own ops need none of that. GEMS_TRITON_HOOKS=0 leaves "
            "Triton alone, without this warning",
            RuntimeWarning,
            stacklevel=2,
        )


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
