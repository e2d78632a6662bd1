"""Records a kernel's launch, and decides which of its arguments are compiled in."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..backends.launching import Constant, Executable, KernelCall, Launcher, PackedCall, Value
from ..backends.tiles import Tiles, look_up
from ..meta.array import Array, Buffer, Strides
from ..meta.declining import require
from ..meta.dtypes import SIGNATURE_NAMES, TRITON_TYPES
from ..meta.symbolic import SymInt, maximum, specialised
from ..runtime.interruptions import reraise_if_foreign
from ..runtime.locks import compiling
from .builder import Builder, active, empty, guard_setting, launcher_of
from .number import Number
from .steps import Launch

_OPTIONS = ("num_warps", "num_stages", "maxnreg", "enable_fp_fusion", "enable_reflect_ftz")
_SEQUENCES = (tuple, list)
# Masked-off lanes reach past an array's end, and their offsets must not wrap either.
_NARROW_INDEX_LIMIT = 2**31 - 2**24


class BuildError(Exception):
    """A kernel could not be compiled or loaded. Its cause says why."""


def tiles(table: str, **facts: int | str) -> Tiles:
    """The vendor's block sizes and launch options for a problem like this."""
    return look_up(active.get().backend, table, facts)


def workers() -> int:
    """How many programs run side by side. Results must not depend on it."""
    backend = active.get().backend
    return guard_setting(backend.workers) if backend.is_cpu else backend.workers()


def launch(kernel: JITFunction, grid: int | Sequence[int], *arguments: Any, **named: Any) -> None:
    """Does nothing on an empty grid.

    An array arrives as a pointer. Integers are 32-bit, unless an array is too large for that: then
    they, and the constant `INDEX` if the kernel has one, are 64-bit. A float is fp32, or fp64 beside
    an fp64 array. A stride of -1, 0 or 1, a bool, a string, a dtype and None are compiled in.
    """
    builder = active.get()
    x, y, z, *_ = (*([grid] if isinstance(grid, int) else grid), 1, 1)
    if not x * y * z:
        return
    require(
        all(size <= most for size, most in zip((x, y, z), builder.backend.max_grid, strict=True)), "too large"
    )
    if builder.backend.max_programs:
        require(x * y * z <= builder.backend.max_programs, "too large")
    options = {name: named.pop(name) for name in _OPTIONS if name in named}
    if "num_warps" in options:
        options["num_warps"] = min(options["num_warps"], builder.backend.max_warps)

    given = dict(zip(kernel.arg_names, arguments, strict=False)) | named
    assert len(given) == len(arguments) + len(named) and given.keys() <= set(kernel.arg_names), given.keys()
    launcher = launcher_of(builder.backend)
    typer = _Typer(_arrays_in(given.values()), launcher.uses_alignment)
    given.setdefault("INDEX", tl.int64 if typer.is_large else tl.int32)
    typed = []
    for parameter in kernel.params:
        value = (
            given[parameter.name]
            if parameter.name in given or not parameter.has_default
            else parameter.default
        )
        is_stride = "stride" in parameter.name
        typer.specialises = launcher.uses_alignment and not parameter.do_not_specialize
        typed.append(_constant(value) if parameter.is_constexpr else typer.type(value, is_stride))
    executable = _load(
        launcher, KernelCall(kernel, (x, y, z), tuple(typed), typer.values, options, typer.elements)
    )
    builder.steps.append(Launch(kernel.__name__, executable, *_accesses(builder, executable)))


def _load(launcher: Launcher, call: KernelCall) -> Executable:
    try:
        with compiling():
            return launcher.load(call, lambda size: Value("*u8", empty((size,), torch.uint8)))
    except Exception as error:
        reraise_if_foreign(error)
        raise BuildError from error


def _accesses(builder: Builder, executable: Executable) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that a launch reads, and those that it writes."""
    sources = {k: each.source for k, each in enumerate(executable.values)}
    buffers = {k: each.buffer for k, each in sources.items() if isinstance(each, Array) and each.buffer}
    if isinstance(executable, PackedCall) and executable.written is not None:
        writes = [buffers[k] for k in executable.written]
    else:
        writes = [each for each in buffers.values() if each.is_temporary or each in builder.written]
    return list(dict.fromkeys(buffers.values())), list(dict.fromkeys(writes))


class _Typer:
    """Gives each argument its type in Triton's signature."""

    def __init__(self, arrays: list[Array], uses_alignment: bool) -> None:
        self.uses_alignment = uses_alignment
        self.specialises = uses_alignment  # On integers that are multiples of 16, in the present parameter.
        self.values: list[Value] = []
        self.elements = maximum(0, *(array.numel for array in arrays))
        reaches = (array.span + (0 if array.buffer else abs(array.offset)) for array in arrays)
        self.is_large = maximum(self.elements, *reaches) > _NARROW_INDEX_LIMIT
        self.float_type = "fp64" if any(array.dtype == torch.float64 for array in arrays) else "fp32"

    def type(self, value: Any, is_stride: bool) -> Any:
        if type(value) in (int, SymInt) and not (is_stride and -1 <= value <= 1):
            typed = self._integer(value)
        elif isinstance(value, _SEQUENCES):
            is_stride = is_stride or isinstance(value, Strides)
            return tuple([self.type(item, is_stride) for item in value])
        elif isinstance(value, Array):
            typed = self._pointer(value) if value.buffer else self._integer(value.offset)
        elif isinstance(value, Number):
            assert value.dtype, "a Number needs `to(dtype)` first"
            is_narrow_integer = value.kind is not float and value.dtype != torch.int64
            typed = Value("i32" if is_narrow_integer else SIGNATURE_NAMES[value.dtype], value.value)
        elif type(value) is float:
            typed = Value(self.float_type, value)
        else:
            return _constant(value)
        self.values.append(typed)
        return typed

    def _integer(self, value: int) -> Value:
        is_wide = self.is_large or not -_NARROW_INDEX_LIMIT <= value <= _NARROW_INDEX_LIMIT
        return Value("i64" if is_wide else "i32", value, self.specialises and value % 16 == 0)

    def _pointer(self, array: Array) -> Value:
        assert array.buffer
        require(not array.buffer.is_on_host, "tensors on several devices")
        is_aligned = (
            self.uses_alignment and array.buffer.is_aligned and array.offset * array.dtype.itemsize % 16 == 0
        )
        return Value(f"*{SIGNATURE_NAMES[array.dtype]}", array, is_aligned)


def _constant(value: Any) -> Constant:
    if isinstance(value, tl.constexpr):
        value = value.value
    return Constant(TRITON_TYPES[value] if isinstance(value, torch.dtype) else specialised(value))


def _arrays_in(values: Iterable[Any]) -> list[Array]:
    arrays = []
    for value in values:
        if isinstance(value, Array):
            arrays.append(value)
        elif isinstance(value, _SEQUENCES):
            arrays += _arrays_in(value)
    return arrays
