"""Lets Inductor's compile workers, which are processes that never imported gems, compile for the CPU.

A `triton.backends` entry point would reach them too, but it would run in every Triton user's process
once gems is installed, and take the name `cpu` from the triton-cpu fork.
"""

import importlib.util
import sys
import warnings
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MODULE = "torch._inductor.async_compile"


def _adapt(module: ModuleType) -> None:
    submit = getattr(getattr(module, "AsyncCompile", None), "triton", None)
    if submit is None:
        warnings.warn(
            f"{_MODULE} has changed, so its workers cannot compile Triton kernels for a CPU. "
            "Set TORCHINDUCTOR_COMPILE_THREADS=1 if you ask it for those",
            RuntimeWarning,
            stacklevel=2,
        )
        return

    @wraps(submit)
    def triton(self: Any, kernel_name: str, source_code: str, *args: Any, **kwargs: Any) -> Any:
        if "triton_helpers.set_driver_to_cpu()" in source_code:
            source_code = f"import gems\n{source_code}"
        return submit(self, kernel_name, source_code, *args, **kwargs)

    module.AsyncCompile.triton = triton


class _AdaptOnImport:
    """A finder that finds nothing of its own. Importing Inductor up front would take seconds."""

    is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _MODULE or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                _adapt(module)

            spec.loader.exec_module = execute_and_adapt
        return spec


def reach_workers() -> None:
    if _MODULE in sys.modules:
        _adapt(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, _AdaptOnImport())
