"""The back end that users' kernels get: gems' own, taking every launch option of a GPU's too."""

from dataclasses import dataclass, fields
from typing import Any

from .compiler import CPUBackend, CPUOptions
from .driver import SHARED_BYTES_OF_A_KERNEL


@dataclass(frozen=True)
class LaunchOptions(CPUOptions):
    """Triton refuses a keyword that is no field here. The values of these are not kept."""

    # NVIDIA's
    clc: None = None
    cluster_dims: tuple[int, int, int] = (1, 1, 1)  # Inductor unpacks it.
    min_shared_mem: None = None
    ptx_version: None = None
    sched4reg: None = None
    # AMD's
    allow_flush_denorm: None = None
    llvm_fn_attrs: None = None
    schedule_hint: None = None
    wgp_cu_mode: None = None


# No value of these changes the code that a CPU runs.
IGNORED_OPTIONS = frozenset(
    """
    num_warps num_stages num_ctas warp_size maxnreg enable_reflect_ftz ptx_options launch_cooperative_grid
    launch_pdl extern_libs waves_per_eu matrix_instr_nonkdim kpack
    """.split()
) | ({field.name for field in fields(LaunchOptions)} - {field.name for field in fields(CPUOptions)})


class GPUCompatibleBackend(CPUBackend):
    def parse_options(self, options: dict[str, Any]) -> LaunchOptions:
        return LaunchOptions(**vars(super().parse_options(options)))

    def add_stages(self, stages: dict[str, Any], options: CPUOptions, language: Any = None) -> None:
        super().add_stages(stages, options, language)
        finish = stages[self.binary_ext]

        def finish_with_shared_memory(module: Any, metadata: dict[str, Any]) -> bytes:
            binary: bytes = finish(module, metadata)
            metadata["shared"] = SHARED_BYTES_OF_A_KERNEL
            return binary

        stages[self.binary_ext] = finish_with_shared_memory
