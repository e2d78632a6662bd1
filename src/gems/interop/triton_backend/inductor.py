"""Lets Inductor's compile workers, which are processes that never imported gems, compile for the CPU.

A `triton.backends` entry point would reach them too, but it would run in every Triton user's process
once gems is installed, and take the name `cpu` from the triton-cpu fork.
"""

import warnings
from functools import wraps
from types import ModuleType
from typing import Any

from ..after_import import after_import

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


def reach_workers() -> None:
    after_import(_MODULE, _adapt)
