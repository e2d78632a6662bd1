"""Launches a kernel compiled for another instruction set: in this process, or under qemu for aarch64.

Where this CPU lacks an x86 instruction for `dot`, the same LLVM IR runs with that instruction emulated.
"""

import ctypes
import shutil
import struct
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import torch

from gems.compiler.dot_instructions import available
from gems.compiler.loading import Kernel
from gems.compiler.optimisations import ALL
from gems.compiler.pipeline import Lowering
from gems.runtime import llvm
from gems.runtime.target import NAMED_TARGETS

from .x86_emulation import with_emulation

CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
HOST = llvm.host_target().instruction_set


def obstacle(isa):
    """Why this machine cannot run code for an instruction set; None if it can."""
    target = NAMED_TARGETS[isa]
    if not target.is_foreign:
        return None if available(target) or llvm.host_target().can_run(target) else f"this CPU lacks {isa}"
    if not target.is_arm:
        return "this CPU is not x86"
    missing = [tool for tool in (CROSS_COMPILER, EMULATOR) if not shutil.which(tool)]
    return f"needs {' and '.join(missing)} (Debian: gcc-aarch64-linux-gnu, qemu-user)" if missing else None


def launcher(isa):
    if why := obstacle(isa):
        raise RuntimeError(why)
    return partial(_launch, isa)


def lower(isa, kernel, grid, *arguments, enabled=ALL):
    """The kernel's lowering, and those arguments that Triton has not made constants."""
    compiled = kernel.warmup(*arguments, grid=grid)
    types = compiled.src.signature.values()
    passed = [argument for argument, type_ in zip(arguments, types, strict=True) if type_ != "constexpr"]
    storages = [a.untyped_storage().data_ptr() for a in passed if isinstance(a, torch.Tensor)]
    overlapping = len(set(storages)) < len(storages)
    return Lowering(compiled.kernel.decode(), NAMED_TARGETS[isa], overlapping, enabled=enabled), passed


def _launch(isa, kernel, grid, *arguments):
    run(*lower(isa, kernel, grid, *arguments), grid)


def run(lowering, passed, grid):
    if not (lowering.target.is_foreign or (host := llvm.host_target()).can_run(lowering.target)):
        assert not lowering.context.code.imports, "a function's vectors may be too wide for this CPU"
        lowering.llvm_ir, lowering.target = with_emulation(lowering.llvm_ir, host), host
    binary, grid = lowering.binary(), (*grid, 1, 1)[:3]
    if lowering.target.is_foreign:
        _emulate(binary, grid, passed)
    else:
        Kernel(binary).launch(grid, [a.data_ptr() if isinstance(a, torch.Tensor) else a for a in passed])


def _emulate(binary, grid, arguments):
    image, places, slots = b"", {}, list(arguments)
    for k in binary.pointers:
        storage = arguments[k].untyped_storage()
        if storage.data_ptr() not in places:
            places[storage.data_ptr()] = (len(image), storage.nbytes())
            image += ctypes.string_at(storage.data_ptr(), storage.nbytes()) + bytes(-storage.nbytes() % 64)
        slots[k] = places[storage.data_ptr()][0] + arguments[k].data_ptr() - storage.data_ptr()
    sizes = (len(slots), sum(1 << k for k in binary.pointers), len(image), binary.scratch_bytes)
    request = struct.pack(f"<4q4i{binary.parameters}", *sizes, *grid, 0, *slots) + image
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.o").write_bytes(binary.code)
        harness = Path(__file__).with_name("harness.c")
        subprocess.run([CROSS_COMPILER, "-static", harness, "kernel.o", "-lm"], cwd=folder, check=True)
        image = subprocess.check_output(
            [EMULATOR, "-cpu", "max", "a.out"], cwd=folder, input=request, timeout=60
        )
    for address, (start, size) in places.items():
        ctypes.memmove(address, image[start : start + size], size)
