"""The stages from TTIR text to object code."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TypedDict

from ..runtime import cache as disk
from ..runtime import llvm, sources
from ..runtime.locks import compiling
from ..runtime.target import Target
from . import checking, dump, passes, sleef, verifier
from .analysis.aliasing import Aliasing
from .analysis.work import estimate_work
from .codegen.context import Context
from .codegen.program import lower_program
from .ir import Function, Region
from .opset import CHECKS
from .optimisations import ALL, Optimisation
from .passes.structure import structure
from .printer import Printer
from .reader import read
from .schedule import Schedule
from .storage import Storage

ENTRY = "program"

# An allowance for the Python frames that evaluating one op puts on the stack.
_FRAMES_PER_OP = 8


class CheckedPointer(TypedDict):
    position: int
    name: str
    size: int  # Of an element.
    narrowest: int  # The size of the smallest access through it.
    next: int  # Another argument that its pointers mix with, or -1.


@dataclass(frozen=True)
class Binary:
    """A compiled kernel, with what a launcher needs to know."""

    name: str
    parameters: str  # A `struct` format character for each.
    pointers: list[int]
    written: list[int]
    scratch_bytes: int
    work: int
    imports: list[str]
    faults: list[str]
    checked_pointers: list[CheckedPointer] | None  # None outside checked mode.
    code: bytes

    def serialise(self) -> bytes:
        return json.dumps(asdict(self) | {"code": None}).encode() + b"\n" + self.code

    @classmethod
    def deserialise(cls, data: bytes) -> Binary:
        header, _, code = data.partition(b"\n")
        return cls(**json.loads(header) | {"code": code})


@contextmanager
def _room_to_recurse(function: Function) -> Iterator[None]:
    """Formulas are evaluated recursively, and an unrolled loop makes one as deep as it is long."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _FRAMES_PER_OP * sum(1 for _ in function.body.walk()))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


class Lowering:
    """One kernel at every stage. `overlapping`: its pointer arguments may overlap each other."""

    def __init__(
        self,
        ttir: str,
        target: Target,
        overlapping: bool = False,
        checks: checking.Check = checking.UNCHECKED,
        enabled: Optimisation = ALL,
    ) -> None:
        self.target, self.checks = target, checks
        with compiling():
            module = read(ttir)
            self._dump = dump.Dump(module.kernel_name, f"{target} {overlapping} {checks} {enabled} {ttir}")
            self._dump.write("ttir.mlir", lambda: ttir)
            self.function = structure(module)
            self._after_pass("structure", must_verify=True)
            with _room_to_recurse(self.function):
                self._lower(self.function.body, overlapping, enabled)

    def _lower(self, body: Region, overlapping: bool, enabled: Optimisation) -> None:
        passes.optimise(body, self.target, enabled, self.checks, self._after_pass)
        self.aliasing = Aliasing(body, overlapping)
        self.schedule = Schedule(body, Storage(body, self.aliasing, enabled), enabled, self.target.lanes)
        self._dump.write("schedule.txt", self.describe_schedule)
        self.context = Context(self.schedule, self.target)
        self.llvm_ir = lower_program(self.context, self.function, ENTRY, bool(self.checks))
        self._dump.write("llvm.ll", lambda: self.llvm_ir)
        self._dump.write("assembly.s", lambda: llvm.assembly(self.llvm_ir, self.target))

    def _after_pass(self, name: str, must_verify: bool = False) -> None:
        self._dump.write(f"{name}.ir", self.describe_ir)
        if must_verify or verifier.is_requested():
            verifier.verify(self.function.body, name)

    def describe_ir(self) -> str:
        return "\n".join(Printer().region(self.function.body))

    def describe_schedule(self) -> str:
        printer = Printer()
        list(printer.region(self.function.body))  # Names the values as `describe_ir` does.
        return "\n".join(printer.steps(self.schedule, self.function.body))

    def checked_pointers(self) -> Iterator[CheckedPointer]:
        body, behind = self.function.body, self.aliasing.arguments_behind
        accessed = [op.operands[0] for op in body.walk() if op.name in CHECKS]
        for k, argument in enumerate(body.arguments):
            if element := argument.element.pointee:
                pointees = [pointer.element.pointee for pointer in accessed if k in behind(pointer)]
                narrowest = min((pointee.size for pointee in pointees if pointee), default=element.size)
                following = min((other for other in behind(argument) if other > k), default=-1)
                yield CheckedPointer(
                    position=k, name=argument.name, size=element.size, narrowest=narrowest, next=following
                )

    def binary(self) -> Binary:
        elements = [argument.element for argument in self.function.body.arguments]
        return Binary(
            name=self.function.name,
            parameters="".join("d" if element.is_float else "q" for element in elements),
            pointers=[k for k, element in enumerate(elements) if element.pointee],
            written=self.aliasing.written_arguments(),
            scratch_bytes=self.context.arena.size,
            work=estimate_work(self.function.body, self.schedule.storage.costs),
            imports=sorted(self.context.code.imports),
            faults=self.context.faults,
            checked_pointers=list(self.checked_pointers()) if self.checks else None,
            code=llvm.object_code(self.llvm_ir, self.target),
        )


def compiler_files() -> list[Path]:
    """Those whose code runs between TTIR and object code."""
    packages = ("compiler", "runtime")
    return [path for package in packages for path in (sources.PACKAGE / package).rglob("*.py")]


@cache
def fingerprint() -> str:
    """Everything but the kernel that native code depends on."""
    target = llvm.host_target()
    own_code = f"{sources.digest_of(compiler_files())} {sources.front_end_digest()}"
    everything = f"{llvm.VERSION} {target} {sleef.vector_symbols(target)} {own_code}"
    return hashlib.sha256(everything.encode()).hexdigest()


def build(key: str, make_ttir: Callable[[], str], overlapping: bool = False) -> Binary:
    """For this CPU, through the disk cache. `key` must determine what `make_ttir` returns."""
    checks = checking.requested()

    @compiling()
    def compile_now() -> bytes:
        return Lowering(make_ttir(), llvm.host_target(), overlapping, checks).binary().serialise()

    if dump.directory():  # A kernel from the cache would show no stages.
        return Binary.deserialise(compile_now())
    return Binary.deserialise(disk.fetch(f"{fingerprint()} {overlapping} {checks} {key}", compile_now))
