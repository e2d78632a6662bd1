"""Launches kernels straight through the CUDA driver.

Triton's own launcher takes several times as long on the host, and in some versions runs a C compiler
for every signature. Cubins are kept in gems' cache, which checks what it reads.
"""

import json
import math
import struct
from typing import NamedTuple

import torch
from triton.backends.compiler import GPUTarget

from ...interop import torch_internals
from ...runtime import cache as disk
from ..launching import EXACT, Bind, Launch, run_stages, triton_settings
from . import driver

_HEADER = struct.Struct("=QQ6i")
_SLOTS = {"fp32": "f4x", "fp64": "d"}  # Each argument takes eight bytes.


class _Loaded(NamedTuple):
    function: int
    threads: int
    shared_bytes: int
    scratch_bytes: int  # For each program: its tensor descriptors live there.


class DriverLauncher:
    def __init__(self) -> None:
        self.loaded: dict[tuple[str, int], _Loaded] = {}

    def statement(self, launch: Launch, bind: Bind) -> str:
        device, key = torch.cuda.current_device(), f"{launch.key(uses_alignment=True)} {launch.options}"
        if (key, device) not in self.loaded:
            self.loaded[key, device] = _load(launch, key, device)
        kernel = self.loaded[key, device]

        scratch = "0"
        if size := kernel.scratch_bytes * math.prod(launch.grid):
            allocate, layout = bind(torch_internals.allocator("cuda")), bind(((size,), (1,), torch.uint8))
            scratch = f"(scratch := {allocate}(*{layout})).data_ptr()"
        # Triton appends two arguments to every kernel: scratch memory, and a profiler's.
        arguments = [*(value.source for value in launch.values), scratch, "0"]
        slots = "".join(_SLOTS.get(value.type, "q") for value in launch.values)
        header = _HEADER.pack(
            kernel.function,
            driver.context_of(device),
            *launch.grid,
            kernel.threads,
            kernel.shared_bytes,
            len(arguments),
        )
        pack = struct.Struct(f"={_HEADER.size}sQ{slots}qq").pack
        stream = f"{bind(torch_internals.current_cuda_stream())}({device})"
        buffer = f"{bind(pack)}({bind(header)}, {stream}, {', '.join(arguments)})"
        return f"if status := {bind(driver.entry_point())}({buffer}): {bind(driver.fail)}(status)"


def _load(launch: Launch, key: str, device: int) -> _Loaded:
    major, minor = torch.cuda.get_device_capability(device)
    target = GPUTarget("cuda", 10 * major + minor, 32)
    header, _, cubin = disk.fetch(
        f"{triton_settings()} {target} {key}", lambda: _build(launch, target)
    ).partition(b"\n")
    name, threads, shared_bytes, scratch_bytes = json.loads(header)
    return _Loaded(driver.load(cubin, name, shared_bytes, device), threads, shared_bytes, scratch_bytes)


def _build(launch: Launch, target: GPUTarget) -> bytes:
    cubin, facts = run_stages(launch.source(uses_alignment=True), target, EXACT | launch.options)
    header = [
        facts["name"],
        facts["num_warps"] * target.warp_size,
        facts["shared"],
        facts["global_scratch_size"],
    ]
    return json.dumps(header).encode() + b"\n" + cubin
