"""A pytest plug-in: `-p tests.emulation --emulate sm_90` runs tests with a GPU's tiles on the CPU,
and compiles each kernel that they launch for that GPU."""

import os
from contextlib import contextmanager
from dataclasses import replace

from triton import knobs
from triton.backends.compiler import GPUTarget

from gems.backends import selection
from gems.backends.cpu import CPU
from gems.backends.cpu.launcher import NativeLauncher
from gems.backends.launching import EXACT, run_stages

from .pipeline_races import overwritten_operands

# The vendor, Triton's target, and the bytes of shared memory that a program may use.
GPUS = {
    "sm_75": ("nvidia", GPUTarget("cuda", 75, 32), 64 * 1024),
    "sm_80": ("nvidia", GPUTarget("cuda", 80, 32), 163 * 1024),
    "sm_89": ("nvidia", GPUTarget("cuda", 89, 32), 99 * 1024),
    "sm_90": ("nvidia", GPUTarget("cuda", 90, 32), 227 * 1024),
    "sm_100": ("nvidia", GPUTarget("cuda", 100, 32), 227 * 1024),
    "gfx942": ("amd", GPUTarget("hip", "gfx942", 64), 64 * 1024),
}
TENSOR_MEMORY_COLUMNS = 512  # Where sm_100 keeps the results of `dot`.


@contextmanager
def keeping_ttgir():
    """Adds Triton's GPU IR to the metadata of the kernels that are compiled meanwhile."""

    def wrap_lowering(backend, stages, *_):
        lower = stages["llir"]

        def keep_and_lower(module, metadata):
            metadata["ttgir"] = str(module)
            return lower(module, metadata)

        stages["llir"] = keep_and_lower

    with knobs.runtime.scope():
        knobs.runtime.add_stages_inspection_hook = wrap_lowering
        yield


def compile_for(gpu, launch):
    """Down to the GPU's binary."""
    _, target, shared_bytes = GPUS[gpu]
    with keeping_ttgir():
        _, facts = run_stages(launch.source(uses_alignment=True), target, EXACT | launch.options)
    name, shared = launch.kernel.__name__, facts["shared"]
    overwritten = overwritten_operands(facts["ttgir"])
    assert not overwritten, f"{name} loads into {overwritten} while a product reads it"
    assert shared <= shared_bytes, f"{name} needs {shared} bytes of shared memory"
    columns = facts.get("tmem_size") or 0
    assert columns <= TENSOR_MEMORY_COLUMNS, f"{name} needs {columns} columns of tensor memory"


class CrossCompilingLauncher(NativeLauncher):
    uses_alignment = True

    def __init__(self, gpu):
        super().__init__()
        self.gpu, self.compiled = gpu, set()

    def load(self, launch, scratch):
        if (key := launch.key(uses_alignment=False)) not in self.compiled:
            compile_for(self.gpu, launch)
            self.compiled.add(key)
        return super().load(launch, scratch)


def install(gpu, launcher=None):
    """Selects a vendor that has the GPU's tables and limits, and the CPU's tensors."""
    selection.known_backends()[gpu] = replace(
        selection.known_backends()[GPUS[gpu][0]],
        name=gpu,
        device_type=CPU.device_type,
        dispatch_key=CPU.dispatch_key,
        is_present=CPU.is_present,
        features=lambda: frozenset({gpu}),
        workers=lambda: 132,
        launcher=lambda: launcher or CrossCompilingLauncher(gpu),
    )
    os.environ["GEMS_VENDOR"] = gpu


def pytest_addoption(parser):
    parser.addoption("--emulate", choices=GPUS, help="the GPU whose tiles to use, and to compile for")


def pytest_configure(config):
    if gpu := config.getoption("--emulate"):
        install(gpu)
