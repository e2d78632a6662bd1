"""`python -m tests.cross_compile sm_90` compiles gems' kernels down to a GPU's binary, without the GPU.

Every overload is planned with that GPU's tiles. A launch is compiled if it brings a kernel or a formula
that no earlier one had; of the large calls, every launch is. Results are not computed.
"""

import argparse
import re
import sys
import warnings
from pathlib import Path
from unittest import mock

import torch
from triton.runtime.jit import JITFunction

import gems
from gems.backends.cpu.launcher import NativeLauncher
from gems.backends.launching import PythonCall, leaves
from gems.dispatch.entry import forget_plans
from gems.plan.python_runner import PythonRunner

from ..emulation import GPUS, compile_for, install

# No GPU's table selects these.
CPU_KERNELS = {
    "by_comparing_all", "by_radix", "panel_row_product", "packed_row_product", "prepare_terms", "_pad_rows",
    "_planar_stencil", "_planar_stencil_gradient", "_stencil", "_stencil_gradient", "_winograd",
    "_winograd_gradient",
}  # fmt: skip
# Only sm_90's tables select these, which need TMA.
HOPPER_KERNELS = {"_box_gemm", "persistent_product"}
# Of the large calls.
SAMPLE = ("mm", "conv2d", "attention, 128")
# Even the smallest blocks that `tl.dot` takes need more shared memory for these calls.
TOO_LARGE = {"sm_75": ("latent attention", "attention (256, 1024) in torch.float32")}


class Compiler(NativeLauncher):
    uses_alignment, makes_packed_calls = True, False

    def __init__(self, gpu):
        super().__init__()
        self.gpu, self.functions, self.compiled, self.failures = gpu, set(), set(), []
        self.launches, self.runs, self.takes_all = 0, False, False

    def load(self, launch, scratch):
        constants = (getattr(leaf, "value", None) for _, leaf in leaves(launch.arguments))
        functions = {each.fn for each in (launch.kernel, *constants) if isinstance(each, JITFunction)}
        key = launch.key(uses_alignment=True), repr(launch.options)
        if key not in self.compiled and (self.takes_all or functions - self.functions):
            compile_for(self.gpu, launch)
            self.compiled.add(key)
            self.functions |= functions
        self.launches += 1
        return super().load(launch, scratch) if self.runs else PythonCall(lambda *_: None, launch.values)

    def plan(self, name, calls, only=None):
        if name.startswith(TOO_LARGE.get(self.gpu, ())):
            return
        before = self.launches
        with gems.use_gems(only, force=True), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for call in calls:
                self._plan(call)
        self.failures += [str(each.message) for each in caught if each.category is gems.KernelWarning]
        if self.launches == before:
            self.failures.append(f"{name} launched no kernel")

    def plan_whole(self, named_calls):
        """Compiles every launch of these calls."""
        self.takes_all = True
        for name, call in named_calls.items():
            self.plan(name, [call])
        self.takes_all = False

    def _plan(self, call):
        """Only a planner or a plan that reads data needs its kernels to run."""
        with (
            mock.patch.object(PythonRunner, "run_now", side_effect=_ReadsData),
            mock.patch("gems.plan.builder._allocate_rows", side_effect=_ReadsData),
        ):
            try:
                return call()
            except _ReadsData:
                self.runs = True
        forget_plans()
        try:
            return call()
        finally:
            self.runs = False


class _ReadsData(BaseException):
    pass


def kernels_in_source():
    package = Path(gems.__file__).parent
    paths = [
        path for part in ("templates", "ops", "fused", "quant") for path in (package / part).rglob("*.py")
    ]
    source = "\n".join(path.read_text() for path in paths)
    return set(re.findall(r"\blaunch\(\s*(\w+),", source)) & set(re.findall(r"def (\w+)\(", source))


def compile_every_op(compiler):
    from . import calls  # Its imports bind to the vendor that is selected.

    compiler.plan_whole(calls.LARGE)
    for overloads, samples in calls.of_aten_ops():
        compiler.plan(overloads[0], samples, only=overloads)
    for name, call in (*calls.of_fused_ops(), *calls.of_quantized_layers()):
        compiler.plan(name, [call])

    expected = kernels_in_source() - CPU_KERNELS - (set() if compiler.gpu == "sm_90" else HOPPER_KERNELS)
    missed = expected - {function.__name__ for function in compiler.functions}
    compiler.failures += [f"no call reached the kernel {name}" for name in sorted(missed)]


def compile_sample(compiler):
    from . import calls

    compiler.plan_whole({name: calls.LARGE[name] for name in SAMPLE})


def compile_tile_rows(compiler):
    from . import tile_rows

    compiler.plan_whole(tile_rows.CALLS)


CHOICES = {"every-op": compile_every_op, "sample": compile_sample, "tile-rows": compile_tile_rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpu", choices=GPUS)
    parser.add_argument("--calls", choices=CHOICES, default="every-op", help="what to compile")
    arguments = parser.parse_args()
    compiler = Compiler(arguments.gpu)
    torch.set_num_threads(1)
    install(compiler.gpu, compiler)
    CHOICES[arguments.calls](compiler)

    failures = compiler.failures
    print(*failures, sep="\n")
    counts = f"{len(compiler.functions)} kernels and formulas in {len(compiler.compiled)} binaries"
    print(f"{compiler.gpu}: {counts}; {len(failures)} failures")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
