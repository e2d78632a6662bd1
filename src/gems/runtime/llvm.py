"""Every use of llvmlite: the host's description, optimising, object code, and linking it in."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite
from llvmlite import binding

from . import libraries
from .locks import compiling
from .target import NAMED_TARGETS, Target, arm_features

VERSION: str = llvmlite.__version__
LLVM_VERSION = ".".join(map(str, binding.llvm_version_info))

_linked: list[Any] = []  # Dropping one of these would unload its code.
_library_names = (f"gems{serial}" for serial in itertools.count())

binding.initialize_all_targets()
binding.initialize_all_asmprinters()


@cache
def host_target() -> Target:
    """This CPU, or the narrower instruction set that GEMS_CPU_ISA names."""
    host = Target(binding.get_process_triple(), binding.get_host_cpu_name(), _host_features())
    if not (name := os.environ.get("GEMS_CPU_ISA", "").strip().lower()):
        return host
    runnable = {key: target for key, target in NAMED_TARGETS.items() if host.can_run(target)}
    if name not in runnable:
        raise ValueError(
            f"GEMS_CPU_ISA={name!r} is not an instruction set of this CPU: choose from {', '.join(runnable)}"
        )
    return runnable[name]


def _host_features() -> tuple[str, ...]:
    if binding.get_process_triple().startswith("aarch64"):
        return arm_features(libraries.hardware_capabilities())
    features = list(filter(None, binding.get_host_cpu_features().flatten().split(",")))  # LLVM may not know.
    if "+amx-tile" in features and not libraries.request_amx():
        features = [feature.replace("+amx", "-amx") for feature in features]
    return tuple(features)


@cache
def _machine(target: Target) -> Any:
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=",".join(target.features), opt=2, reloc="pic", codemodel="small"
    )


@cache
def _passes() -> Any:
    """Made once, because llvmlite never frees a pass manager."""
    # The code arrives vectorised and unrolled. LLVM's -O1 makes it no faster, and takes 1.7 times as long.
    manager = binding.create_new_module_pass_manager()
    manager.add_sroa_pass()
    manager.add_instruction_combine_pass()
    manager.add_loop_deletion_pass()
    manager.add_simplify_cfg_pass()
    return manager


@contextmanager
def _optimised(text: str, target: Target, fully: bool = False) -> Iterator[Any]:
    # A context frees its modules. After an exception the garbage collector might free it first, and
    # the module then a second time.
    with compiling(), binding.create_context() as context, binding.parse_assembly(text, context) as module:
        machine = _machine(target)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        # A run leaves its builder with callbacks into a stack frame, so none may be used twice.
        builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
        (builder.getModulePassManager() if fully else _passes()).run(module, builder)
        yield module


def object_code(text: str, target: Target, *, fully_optimised: bool = False) -> bytes:
    """`fully_optimised` is for code that was not laid out beforehand: it gets -O2, which also inlines."""
    with _optimised(text, target, fully_optimised) as module:
        return bytes(_machine(target).emit_object(module))


def assembly(text: str, target: Target) -> str:
    with _optimised(text, target) as module:
        return str(_machine(target).emit_assembly(module))


@cache
def _jit() -> Any:
    return binding.create_lljit_compiler(_machine(host_target()), use_jit_link=True)


def link(code: bytes, imports: dict[str, int], exports: list[str]) -> list[int]:
    """Loads object code for good, and returns the addresses of `exports`."""
    library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol, address in imports.items():
        library.import_symbol(symbol, address)
    for symbol in exports:
        library.export_symbol(symbol)
    with compiling():
        _linked.append(library.link(_jit(), next(_library_names)))
        return [int(_linked[-1][symbol]) for symbol in exports]
