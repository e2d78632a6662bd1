"""A pytest plug-in: `-p tests.emulation --emulate sm_90` runs tests with a GPU's tiles on the CPU,
and compiles each kernel that they launch for that GPU."""

import os
from dataclasses import replace

from triton.backends.compiler import GPUTarget

from gems.backends import selection
from gems.backends.cpu import CPU
from gems.backends.cpu.launcher import NativeLauncher
from gems.backends.launching import EXACT, run_stages

# The vendor, Triton's target, and the bytes of shared memory that a program may use.
GPUS = {
    "sm_90": ("nvidia", GPUTarget("cuda", 90, 32), 227 * 1024),
    "gfx942": ("amd", GPUTarget("hip", "gfx942", 64), 64 * 1024),
}


class CrossCompilingLauncher(NativeLauncher):
    def __init__(self, target, shared_bytes):
        super().__init__()
        self.target, self.shared_bytes, self.compiled = target, shared_bytes, set()

    def statement(self, launch, bind):
        if (key := launch.key(uses_alignment=False)) not in self.compiled:
            _, facts = run_stages(launch.source(uses_alignment=True), self.target, EXACT | launch.options)
            shared = facts["shared"]
            assert shared <= self.shared_bytes, (
                f"{launch.kernel.__name__} needs {shared} bytes of shared memory"
            )
            self.compiled.add(key)
        return super().statement(launch, bind)


def emulating(gpu):
    vendor, target, shared_bytes = GPUS[gpu]
    return replace(
        selection.known_backends()[vendor],
        name=gpu,
        device_type=CPU.device_type,
        dispatch_key=CPU.dispatch_key,
        is_present=CPU.is_present,
        features=lambda: frozenset({gpu}),
        workers=lambda: 132,
        launcher=lambda: CrossCompilingLauncher(target, shared_bytes),
    )


def pytest_addoption(parser):
    parser.addoption("--emulate", choices=GPUS, help="the GPU whose tiles to use, and to compile for")


def pytest_configure(config):
    if gpu := config.getoption("--emulate"):
        install(gpu)


def install(gpu):

    selection.known_backends()[gpu] = emulating(gpu)
    os.environ["GEMS_VENDOR"] = gpu
