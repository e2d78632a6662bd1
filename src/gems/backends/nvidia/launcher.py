"""Launches kernels straight through the CUDA driver.

Triton's own launcher takes several times as long on the host, and in some versions runs a C compiler
for every signature. Cubins are kept in gems' cache, which checks what it reads.
"""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from triton.backends.compiler import GPUTarget

from ...runtime import cache as disk
from ..launching import EXACT, KernelCall, PackedCall, Value, run_stages, triton_settings
from . import driver

_NULL = Value("i64", 0)


class _Loaded(NamedTuple):
    handles: driver.Handles
    threads: int
    shared_bytes: int
    scratch_bytes: int  # For each program: its tensor descriptors live there.


class DriverLauncher:
    uses_alignment = makes_packed_calls = True

    def __init__(self) -> None:
        self.loaded: dict[tuple[str, int], _Loaded] = {}

    def load(self, call: KernelCall, scratch: Callable[[int], Value]) -> PackedCall:
        device, key = torch.cuda.current_device(), f"{call.key(uses_alignment=True)} {call.options}"
        if (key, device) not in self.loaded:
            self.loaded[key, device] = _load(call, key, device)
        kernel = self.loaded[key, device]
        # Triton appends two arguments to every kernel: scratch memory, and a profiler's.
        own_scratch = scratch(kernel.scratch_bytes * math.prod(call.grid)) if kernel.scratch_bytes else _NULL
        values = [*call.values, own_scratch, _NULL]
        header = [
            *kernel.handles, device, driver.context_of(device), *call.grid, kernel.threads,
            kernel.shared_bytes, len(values),
        ]  # fmt: skip
        return PackedCall(driver.launch_address(), header, values, driver.fail)


def _load(call: KernelCall, key: str, device: int) -> _Loaded:
    major, minor = torch.cuda.get_device_capability(device)
    target = GPUTarget("cuda", 10 * major + minor, 32)
    header, _, cubin = disk.fetch(
        f"{triton_settings()} {target} {key}", lambda: _build(call, target)
    ).partition(b"\n")
    name, threads, shared_bytes, scratch_bytes = json.loads(header)
    properties: Any = torch.cuda.get_device_properties(device)  # torch's stubs omit this field.
    if shared_bytes > (most := properties.shared_memory_per_block_optin):
        raise RuntimeError(f"{name} needs {shared_bytes} bytes of shared memory, and this GPU has {most}")
    return _Loaded(driver.load(cubin, name, shared_bytes, device), threads, shared_bytes, scratch_bytes)


def _build(call: KernelCall, target: GPUTarget) -> bytes:
    cubin, facts = run_stages(call.source(uses_alignment=True), target, EXACT | call.options)
    header = [
        facts["name"],
        facts["num_warps"] * target.warp_size,
        facts["shared"],
        facts["global_scratch_size"],
    ]
    return json.dumps(header).encode() + b"\n" + cubin
