"""What a plan asks of a vendor's launcher, and the launcher that every Triton has."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars, ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import driver
from triton.runtime.jit import JITFunction

from ..runtime.sources import front_end_digest

Grid = tuple[int, int, int]
Bind = Callable[[object], str]  # Gives an object a name in the plan's code.

# Assertions stay, as in torch's own kernels, and so do subnormals.
EXACT = {"debug": True, "sanitize_overflow": False, "enable_reflect_ftz": False, "enable_fp_fusion": True}


class Value(NamedTuple):
    """An argument that is passed at run time."""

    type: str  # As in Triton's signatures: "*fp32", "i32".
    source: str  # Python that yields the address or the number.
    is_multiple_of_16: bool = False
    owner: str | None = None  # Python that yields the tensor which a pointer points into.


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
class Launch:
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

    def spell(self, spell_leaf: Callable[[Value | Constant], str]) -> str:
        """The arguments as Python, with their tuples."""

        def join(items: Any) -> str:
            return "".join(f"{item}, " if isinstance(item, str) else f"({join(item)}), " for item in items)

        return join(_map_leaves(spell_leaf, self.arguments))


class Launcher(Protocol):
    def statement(self, launch: Launch, bind: Bind) -> str:
        """One line of Python that runs the kernel on the current device and stream."""


class CompiledLauncher:
    """Goes through `triton.compile` and the compiled kernel's own launcher, which every Triton has."""

    def __init__(self) -> None:
        self._compiled: dict[tuple[str, str, Any], Any] = {}

    def compile(self, launch: Launch) -> Any:
        """For the current device."""
        key = (launch.key(uses_alignment=True), repr(launch.options), driver.active.get_current_device())
        if key not in self._compiled:
            self._compiled[key] = triton.compile(
                launch.source(uses_alignment=True), options=EXACT | launch.options
            )
        return self._compiled[key]

    def statement(self, launch: Launch, bind: Bind) -> str:
        arguments = launch.spell(lambda leaf: leaf.source if isinstance(leaf, Value) else bind(leaf.value))
        return f"{bind(self.compile(launch)[launch.grid])}({arguments})"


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
