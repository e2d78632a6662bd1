"""Loads compiled kernels into the process and launches them, with the GIL released."""

import math
import struct
from collections.abc import Sequence
from functools import cache
from typing import NoReturn

from ..runtime import cache as disk
from ..runtime import libraries, llvm, native, threads
from ..runtime.errors import CompileError, KernelAssertionError
from . import sleef
from .checking import routine
from .checking.launch import CheckedLaunch, Grid, program_ids
from .pipeline import ENTRY, Binary, fingerprint

_HEADER = struct.Struct("=7q")  # The fields of `threads.Launch` before its arguments.
# Below this many element operations, waking the other threads costs more than it saves.
_WORK_FOR_THREADS = 1 << 16


@cache
def _check_routine() -> int:
    code = disk.fetch(
        f"{fingerprint()} check", lambda: llvm.object_code(routine.llvm_ir(), llvm.host_target())
    )
    return llvm.link(code, {}, [routine.SYMBOL])[0]


def _resolve(symbol: str, kernel: str) -> int:
    if symbol == routine.SYMBOL:
        return _check_routine()
    for library in (sleef.source().library, libraries.torch_cpu()):
        if library and (address := library.address(symbol)):
            return address
    raise CompileError(f"{kernel} calls the external function `{symbol}`, which does not exist on a CPU")


class Kernel:
    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.run = threads.entry_point()
        imports = {symbol: _resolve(symbol, binary.name) for symbol in binary.imports}
        (self.address,) = llvm.link(binary.code, imports, [ENTRY])
        self.is_checked = binary.checked_pointers is not None
        self.name = native.c_string(binary.name)
        self.fewest_programs_for_threads = max(-(-_WORK_FOR_THREADS // max(binary.work, 1)), 2)
        # The extra slot, for the checks' state, also makes `launch` refuse a checked kernel.
        self.pack = struct.Struct(f"={_HEADER.size}s{binary.parameters}{'q' * self.is_checked}").pack

    def header(self, grid: Grid) -> bytes:
        return _HEADER.pack(*self.header_words(grid, math.prod(grid) >= self.fewest_programs_for_threads))

    def header_words(self, grid: Grid, is_threaded: int) -> list[int]:
        return [
            self.address,
            self.name,
            self.binary.scratch_bytes,
            is_threaded * (not self.is_checked),
            *grid,
        ]

    def launch(self, grid: Grid, arguments: Sequence[int | float]) -> None:
        if min(grid) > 0 and (status := self.run(self.pack(self.header(grid), *arguments))):
            self.fail(status, grid)

    def launch_checked(self, grid: Grid, arguments: Sequence[int | float], owners: Sequence[object]) -> None:
        """Replaces `launch` when `is_checked`. `owners` has each pointer's tensor, at its position."""
        if min(grid) > 0:
            checks = CheckedLaunch(self.binary, grid, arguments, owners)
            if status := self.run(self.pack(self.header(grid), *arguments, checks.address)):
                self.fail(status, grid, checks)

    def fail(self, status: int, grid: Grid, checks: CheckedLaunch | None = None) -> NoReturn:
        if status == threads.NO_MEMORY:
            raise MemoryError(
                f"{self.binary.name} needs {self.binary.scratch_bytes} bytes of scratch memory a thread"
            )
        program, fault = divmod(status, 1 << threads.FAULT_BITS)
        message, ids = self.binary.faults[fault - 1], program_ids(program, grid)
        if checks and (error := checks.error(message, program)):
            raise error
        raise KernelAssertionError(f"{message} (in program {ids} of {self.binary.name})")
