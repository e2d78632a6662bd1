"""Compiles a kernel without Triton's launcher and cache, which cost more than a small op takes."""

from typing import Any

import triton
from triton._C.libtriton import ir
from triton.compiler import ASTSource

from ...compiler import checking
from ...compiler.loading import Kernel
from ...compiler.pipeline import build
from .compiler import CPU_TARGET, CPUBackend, CPUOptions, generic_text, simplify
from .routing import CPU_DRIVER, using


def make_ttir(source: ASTSource) -> str:
    backend, context = CPUBackend(CPU_TARGET), ir.context()
    options = CPUOptions(debug=True, sanitize_overflow=False)
    ir.load_dialects(context)
    helpers: Any = backend.get_codegen_implementation(options)
    with using(CPU_DRIVER):  # A kernel may ask the active driver what it is being compiled for.
        module = source.make_ir(CPU_TARGET, options, helpers, backend.get_module_map(), context)
    return generic_text(simplify(module))


def compile_kernel(source: ASTSource, key: str, overlapping: bool = False) -> Kernel:
    """`key` must change with anything in `source` that changes the code."""
    if checking.is_requested():  # Its faults name files: the kernel's, and those of gems that it calls.
        key = f"{key} {source.fn.fn.__code__.co_filename} {__file__}"
    return Kernel(build(f"{triton.__version__} {key}", lambda: make_ttir(source), overlapping))
