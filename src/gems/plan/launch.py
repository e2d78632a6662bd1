"""Records a kernel's launch, and decides which of its arguments are compiled in."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..backends.launching import Constant, Launch, Value
from ..backends.tiles import Tiles, look_up
from ..meta.array import Array, Strides
from ..meta.declining import require
from ..meta.dtypes import SIGNATURE_NAMES, TRITON_TYPES
from ..runtime.locks import compiling
from .builder import Plan, active, guard_setting, launcher_of
from .number import Number

_OPTIONS = ("num_warps", "num_stages", "maxnreg", "enable_fp_fusion", "enable_reflect_ftz")
_SEQUENCES = (tuple, list)
# Masked-off lanes reach past an array's end, and their offsets must not wrap either.
_NARROW_INDEX_LIMIT = 2**31 - 2**24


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
    plan = active.get()
    x, y, z, *_ = (*([grid] if isinstance(grid, int) else grid), 1, 1)
    if not x * y * z:
        return
    require(
        all(size <= most for size, most in zip((x, y, z), plan.backend.max_grid, strict=True)), "too large"
    )
    options = {name: named.pop(name) for name in _OPTIONS if name in named}
    if "num_warps" in options:
        options["num_warps"] = min(options["num_warps"], plan.backend.max_warps)

    given = dict(zip(kernel.arg_names, arguments, strict=False)) | named
    assert len(given) == len(arguments) + len(named) and given.keys() <= set(kernel.arg_names), given.keys()
    typer = _Typer(plan, _arrays_in(given.values()))
    given.setdefault("INDEX", tl.int64 if typer.is_large else tl.int32)
    typed = []
    for parameter in kernel.params:
        value = (
            given[parameter.name]
            if parameter.name in given or not parameter.has_default
            else parameter.default
        )
        is_stride = "stride" in parameter.name
        typer.specialises = not parameter.do_not_specialize
        typed.append(_constant(value) if parameter.is_constexpr else typer.type(value, is_stride))
    described = Launch(kernel, (x, y, z), tuple(typed), typer.values, options, typer.elements)
    with compiling():
        plan.steps.append(launcher_of(plan.backend).statement(described, plan.bind))


class _Typer:
    def __init__(self, plan: Plan, arrays: list[Array]) -> None:
        self.plan, self.specialises = plan, True
        self.values: list[Value] = []
        self.elements = max((array.numel for array in arrays), default=0)
        reach = max((array.span + (0 if array.buffer else abs(array.offset)) for array in arrays), default=0)
        self.is_large = max(reach, self.elements) > _NARROW_INDEX_LIMIT
        self.float_type = "fp64" if any(array.dtype == torch.float64 for array in arrays) else "fp32"

    def type(self, value: Any, is_stride: bool) -> Any:
        if type(value) is int and not (is_stride and -1 <= value <= 1):
            typed = self._integer(value)
        elif isinstance(value, _SEQUENCES):
            is_stride = is_stride or isinstance(value, Strides)
            return tuple([self.type(item, is_stride) for item in value])
        elif isinstance(value, Array):
            typed = self._pointer(value) if value.buffer else self._integer(value.offset)
        elif isinstance(value, Number):
            assert value.dtype, "a Number needs `to(dtype)` first"
            is_narrow_integer = value.kind is not float and value.dtype != torch.int64
            typed = Value("i32" if is_narrow_integer else SIGNATURE_NAMES[value.dtype], value.source)
        elif type(value) is float:
            typed = Value(self.float_type, self.plan.bind(value))
        else:
            return _constant(value)
        self.values.append(typed)
        return typed

    def _integer(self, value: int) -> Value:
        is_wide = self.is_large or abs(value) > _NARROW_INDEX_LIMIT
        return Value("i64" if is_wide else "i32", self.plan.bind(value), self.specialises and value % 16 == 0)

    def _pointer(self, array: Array) -> Value:
        assert array.buffer
        is_aligned = array.buffer.is_aligned and array.offset * array.dtype.itemsize % 16 == 0
        return Value(
            f"*{SIGNATURE_NAMES[array.dtype]}", self.plan.address(array), is_aligned, array.buffer.tensor
        )


def _constant(value: Any) -> Constant:
    if isinstance(value, tl.constexpr):
        value = value.value
    return Constant(TRITON_TYPES[value] if isinstance(value, torch.dtype) else value)


def _arrays_in(values: Iterable[Any]) -> list[Array]:
    arrays = []
    for value in values:
        if isinstance(value, Array):
            arrays.append(value)
        elif isinstance(value, _SEQUENCES):
            arrays += _arrays_in(value)
    return arrays
