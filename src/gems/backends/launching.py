"""What a plan asks of a vendor's launcher, and the launcher that every Triton has."""

import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Protocol

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars, ir
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import driver
from triton.runtime.jit import JITFunction

from ..runtime.sources import front_end_digest

Grid = tuple[int, int, int]

# Assertions stay, as in torch's own kernels, and so do subnormals.
EXACT = {"debug": True, "sanitize_overflow": False, "enable_reflect_ftz": False, "enable_fp_fusion": True}


class Value(NamedTuple):
    """An argument that is passed at run time."""

    type: str  # As in Triton's signatures: "*fp32", "i32".
    source: Any  # An array, whose address is passed; a number; or a deferred value of the plan's.
    is_multiple_of_16: bool = False


FLOAT_FORMATS = {"fp32": "f4x", "fp64": "d"}  # Of `struct`. Each word of a packed call takes eight bytes.


def word_of(number: Value) -> int:
    """A constant as a packed call holds it."""
    if number.type not in FLOAT_FORMATS:
        return number.source
    return struct.unpack("=q", struct.pack(f"={FLOAT_FORMATS[number.type]}", number.source))[0]


class Constant(NamedTuple):
    """An argument that is compiled in."""

    value: Any


def leaves(argument: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Value | Constant]]:
    if type(argument) is tuple:
        for position, item in enumerate(argument):
            yield from leaves(item, (*path, position))
    else:
        yield path, argument


def _map_leaves(function: Callable[[Value | Constant], Any], items: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([_map_leaves(function, item) if type(item) is tuple else function(item) for item in items])


@dataclass(frozen=True)
class KernelCall:
    kernel: JITFunction
    grid: Grid
    arguments: tuple[Any, ...]  # For each parameter a Value, a Constant, or a tuple of such.
    values: list[Value]  # Those among the arguments, in order.
    options: dict[str, Any]
    elements: int  # In the largest array.

    def key(self, uses_alignment: bool) -> str:
        """Equal for launches that share their compiled code."""

        def describe(leaf: Value | Constant) -> str:
            if isinstance(leaf, Value):
                return leaf.type + "/16" * (uses_alignment and leaf.is_multiple_of_16)
            return leaf.value.cache_key if isinstance(leaf.value, JITFunction) else repr(leaf.value)

        return f"{front_end_digest()} {self.kernel.cache_key} {_map_leaves(describe, self.arguments)}"

    def source(self, uses_alignment: bool) -> ASTSource:
        types = _map_leaves(lambda leaf: getattr(leaf, "type", "constexpr"), self.arguments)
        constants, attributes = {}, {}
        for path, leaf in leaves(self.arguments):
            if isinstance(leaf, Constant):
                constants[path] = leaf.value
            elif uses_alignment and leaf.is_multiple_of_16:
                attributes[path] = [["tt.divisibility", 16]]
        signature = dict(zip(self.kernel.arg_names, types, strict=True))
        return ASTSource(self.kernel, signature, constants, attributes)

    def filled(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments, with their tuples, given what `self.values` come to in one run."""
        given = iter(values)
        return _map_leaves(
            lambda leaf: next(given) if isinstance(leaf, Value) else leaf.value, self.arguments
        )


class PackedCall(NamedTuple):
    """A launch without Python: a native function takes a block of 64-bit words, and returns a status."""

    function: int  # Its address.
    header: Sequence[int]  # The first words.
    values: Sequence[Value]  # A word each. An "fp32" fills the first half of its word.
    fail: Callable[[int], NoReturn]  # Raises the error for a status other than zero.
    can_assert: bool = False  # A positive status is then a failed `device_assert`.
    written: Collection[int] | None = None  # The pointers that it stores through, if the compiler tells.


class PythonCall(NamedTuple):
    run: Callable[[list[Any], list[Any]], object]  # Takes the values, and each pointer's tensor.
    values: Sequence[Value]


Executable = PackedCall | PythonCall


class Launcher(Protocol):
    uses_alignment: bool  # Whether its code depends on which arguments are multiples of 16.
    makes_packed_calls: bool

    def load(self, call: KernelCall, scratch: Callable[[int], Value]) -> Executable:
        """Compiles for the current device. `scratch` plans that many bytes of memory for the launch."""


class CompiledLauncher:
    """Goes through `triton.compile` and the compiled kernel's own launcher, which every Triton has."""

    uses_alignment, makes_packed_calls = True, False

    def __init__(self) -> None:
        self._compiled: dict[tuple[str, str, Any], Any] = {}

    def load(self, call: KernelCall, scratch: Callable[[int], Value]) -> Executable:
        key = (call.key(uses_alignment=True), repr(call.options), driver.active.get_current_device())
        if key not in self._compiled:
            source = call.source(uses_alignment=True)
            self._compiled[key] = triton.compile(source, options=EXACT | call.options)
        run = self._compiled[key][call.grid]
        return PythonCall(lambda values, owners: run(*call.filled(values)), call.values)


class AcceleratorLauncher(CompiledLauncher):
    """For a device that needs its maker's Triton. With any other, the active driver is the CPU's."""

    def load(self, call: KernelCall, scratch: Callable[[int], Value]) -> Executable:
        if driver.active.get_current_target().backend == "cpu":  # Its code would crash on device memory.
            raise RuntimeError("Triton has no active driver for this device: install its maker's Triton")
        return super().load(call, scratch)


def is_triton_driver_active(name: str) -> bool:
    """Whether Triton has a back end of this name, which finds its device."""
    return name in backends and bool(backends[name].driver.is_active())


def triton_settings() -> str:
    """What `run_stages` depends on beside its arguments."""
    return f"{triton.__version__} {sorted(get_cache_invalidating_env_vars().items())}"


def run_stages(source: ASTSource, target: GPUTarget, options: dict[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """`triton.compile` without Triton's cache: the binary and its metadata. Needs no device."""
    backend, context = make_backend(target), ir.context()
    parsed = backend.parse_options(options)
    ir.load_dialects(context)
    backend.load_dialects(context)
    stages: dict[str, Any] = {}
    backend.add_stages(stages, parsed, source.language)
    helpers = backend.get_codegen_implementation(parsed)
    module = source.make_ir(target, parsed, helpers, backend.get_module_map(), context)
    metadata = {"target": target, **vars(parsed)}
    for stage in stages.values():
        module = stage(module, metadata)
    return module, metadata
