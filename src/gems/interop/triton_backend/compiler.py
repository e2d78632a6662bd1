"""The `BaseBackend` for the target `cpu`. Light to import: LLVM loads with the first kernel."""

from dataclasses import dataclass, fields
from types import ModuleType
from typing import Any

from triton import knobs
from triton._C.libtriton import ir, passes
from triton.backends.compiler import BaseBackend, GPUTarget

from ...runtime.locks import compiling

CPU_TARGET = GPUTarget("cpu", 0, 1)


@dataclass(frozen=True)
class CPUOptions:
    debug: bool = False
    sanitize_overflow: bool = True
    source_file: str = ""  # Only a part of the key in Triton's cache.
    # What Triton's front end asks of every back end.
    backend_name: str = "cpu"
    arch: str = "cpu"
    supported_fp8_dtypes: tuple[str, ...] = ("fp8e5", "fp8e4nv", "fp8e5b16", "fp8e4b8", "fp8e4b15")
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    default_dot_input_precision: str = "ieee"
    allowed_dot_input_precisions: tuple[str, ...] = ("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6")
    max_num_imprecise_acc_default: int = 0
    # Accepted, so that a kernel written for a GPU runs unchanged, and ignored.
    num_warps: int = 1
    num_stages: int = 1
    num_ctas: int = 1
    warp_size: int = 1
    maxnreg: int | None = None
    enable_fp_fusion: bool = False
    enable_reflect_ftz: bool = False
    ptx_options: str | None = None
    waves_per_eu: int = 0
    matrix_instr_nonkdim: int = 0
    kpack: int = 1
    launch_cooperative_grid: bool = False
    launch_pdl: bool = False
    extern_libs: None = None
    ir_override: str | None = None
    instrumentation_mode: str = ""
    fpsan_homomorphic_casts: bool = False

    def hash(self) -> str:
        return repr(self)


class CPUBackend(BaseBackend):
    # The "binary" in Triton's cache is TTIR. Native code lives in gems' own, checked cache.
    binary_ext = "mlir"

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return bool(target.backend == "cpu")

    def hash(self) -> str:
        from ...compiler.pipeline import fingerprint

        return fingerprint()

    def parse_options(self, options: dict[str, Any]) -> CPUOptions:
        given = {field.name for field in fields(CPUOptions)} - {"extern_libs"}
        return CPUOptions(
            **{key: value for key, value in options.items() if key in given and value is not None}
        )

    def pack_metadata(self, metadata: Any) -> None:
        return None

    def get_codegen_implementation(self, options: CPUOptions) -> dict[str, Any]:
        from ..triton_builtins.fp8e4b15 import convert

        return {"min_dot_size": lambda left, right: (1, 1, 1), "convert_custom_types": convert}

    def get_module_map(self) -> dict[str, ModuleType]:
        from . import libdevice as cpu

        return {f"triton.language.extra.{vendor}libdevice": cpu for vendor in ("", "cuda.", "hip.")}

    def load_dialects(self, context: Any) -> None:
        """TTIR needs none beyond Triton's own."""

    def add_stages(self, stages: dict[str, Any], options: CPUOptions, language: Any = None) -> None:
        if knobs.compilation.store_binary_only:  # Triton then stores only the binaries of GPUs.
            raise RuntimeError("a CPU kernel cannot be compiled while TRITON_STORE_BINARY_ONLY is set")

        def finish(module: Any, metadata: dict[str, Any]) -> bytes:
            metadata.update(name=module.get_entry_func_name(), shared=0)
            return generic_text(module).encode()

        stages["ttir"] = lambda module, metadata: simplify(module)
        stages[self.binary_ext] = finish

    @staticmethod
    def get_int_specialization(arg: int, **kwargs: Any) -> str:
        """Alignment gains nothing here, so it is no reason to compile again."""
        return ""

    get_tensor_specialization = get_int_specialization
    supports_native_tensor_specialization = False


@compiling()
def simplify(module: Any) -> Any:
    """Triton's own clean-up of TTIR, with block pointers and descriptors made plain pointers."""
    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    if hasattr(passes.ttir, "add_rewrite_tensor_pointer"):  # Later versions do it in the front end.
        passes.ttir.add_rewrite_tensor_pointer(manager)
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.ttir.add_combine(manager)
    passes.ttir.add_reorder_broadcast(manager)
    passes.common.add_cse(manager)
    passes.ttir.add_triton_licm(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "simplify")
    return module


@compiling()
def generic_text(module: Any) -> str:
    """The module in MLIR's generic syntax; it cannot be compiled further afterwards.

    The bindings have no switch for that syntax, but MLIR falls back to it for a module that does
    not verify, and one attribute without a dialect prefix is enough.
    """
    module.set_attr("generic", ir.builder(module.context).get_unit_attr())
    return str(module)
