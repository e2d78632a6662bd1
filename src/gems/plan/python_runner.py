"""Runs a plan in Python: the reference for the native runner, and the way for any plan that it cannot take.

The plan is written out as a function of a few straight lines. Sizes are bound to names rather than written
out, so the plans of many shapes share one compiled source.
"""

import builtins
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import torch

from ..backends.backend import Backend
from ..backends.launching import FLOAT_FORMATS, PackedCall, Value
from ..backends.selection import get_torch_device_ctx
from ..interop import torch_internals
from ..meta.array import ArgumentRef, Array, Buffer
from ..meta.declining import decline
from ..runtime.libraries import packed_function
from . import steps, values
from .number import Number, is_in_range
from .steps import Plan


class Stale(Exception):
    """A setting of torch's has changed since the plan was made."""


class PythonRunner:
    """For one plan of an op with this many arguments. The plan may come in parts: see `run_now`."""

    def __init__(self, backend: Backend, argument_count: int) -> None:
        self.backend = backend
        self.parameters = [f"a{position}" for position in range(argument_count)]
        self.scope: dict[str, Any] = {"__builtins__": builtins}
        self.names: dict[Buffer | steps.HostCall, str] = {}
        self.layouts: dict[Buffer, Array] = {}
        self.has_run = False  # Whether a part has. The rest of the plan then holds for this call alone.

    def function(self, plan: Plan) -> Callable[..., Any]:
        """Takes the call's arguments, and returns its result or raises `Declined` or `Stale`."""
        stale = self._bind(Stale)
        settings = [f"if {self._call(s.read)} != {self._bind(s.value)}: raise {stale}" for s in plan.settings]
        if plan.decline_reason is not None:
            body = [self._call(decline, plan.decline_reason)]
        else:
            body = [*self._lines(plan), f"return {self._spell(plan.result)}"]
            if not self.backend.is_cpu and torch.get_device_module(plan.device).device_count() > 1:
                body = [f"with {self._call(get_torch_device_ctx, plan.device)}:", *(f" {x}" for x in body)]
        code = _compile("\n ".join([f"def run({', '.join(self.parameters)}):", *settings, *body]))
        return FunctionType(code.co_consts[0], self.scope)

    def run_now(self, arguments: Sequence[Any], part: Plan) -> Any:
        """Runs the first part of a plan. What it leaves behind is there for the parts that follow."""
        self.has_run = True
        self.scope.update(zip(self.parameters, arguments, strict=True))
        exec(_compile("\n".join([*self._lines(part), f"result = {self._spell(part.result)}"])), self.scope)
        return self.scope["result"]

    def _lines(self, plan: Plan) -> Iterator[str]:
        self.layouts = plan.layouts
        yield from map(self._fetch_address, plan.addressed)
        for guard in plan.guards:
            yield f"if {self._failure(guard)}: {self._call(decline, guard.reason)}"
        for step in plan.steps:
            yield from self._step(step)

    def _failure(self, guard: steps.Guard) -> str:
        match guard:
            case steps.InRange():
                return f"not {self._call(is_in_range, guard.value, guard.least, guard.greatest)}"
            case steps.Holds():
                return f"not {self._call(guard.predicate, *guard.arguments)}"
            case steps.StorageSize():
                return f"{self._holder(guard.buffer)}.untyped_storage().nbytes() != {self._bind(guard.size)}"
            case steps.Distinct():
                return f"{self._holder(guard.first)} is {self._holder(guard.second)}"
            case steps.Writable():
                return self._call(_any_read_only, list(guard.buffers))
            case steps.HasMemory():
                return f"not ({' and '.join(map(self._address, guard.buffers))})"
            case steps.Aligned():
                return f"{self._bind(math.gcd)}({', '.join(map(self._address, guard.buffers))}) % 16"
            case steps.Disjoint():
                gap = f"{self._address(guard.other)} - {self._address(guard.written)}"
                before, after = (self.layouts[each].span_bytes for each in (guard.other, guard.written))
                overlaps = f"{self._bind(-before)} < {gap} < {self._bind(after)}"
                return f"{overlaps} and {gap}" if guard.may_coincide else overlaps
            case steps.AllDisjoint():
                facts = [(self.layouts[each].span_bytes, each in guard.written) for each in guard.buffers]
                starts = ", ".join(map(self._address, guard.buffers))
                return f"{self._bind(_any_overlap)}([{starts}], {self._bind(facts)})"
        raise TypeError(guard)

    def _step(self, step: steps.Step) -> list[str]:
        match step:
            case steps.Allocate(buffer):
                whole, backend = self.layouts[buffer], self.backend
                allocator = backend.allocator(whole.span_bytes) if backend.allocator else None
                allocate = allocator or torch_internals.allocator(
                    "cpu" if buffer.is_on_host else backend.device_type
                )
                layout = ", ".join(map(self._bind, (whole.shape, tuple(whole.strides), whole.dtype)))
                return [
                    f"{self._holder(buffer)} = {self._bind(allocate)}({layout})",
                    self._fetch_address(buffer),
                ]
            case steps.Alias(buffer, target):
                return [f"{self._holder(buffer)} = {self._tensor(target)}", self._fetch_address(buffer)]
            case steps.Resize(buffer):
                whole = self.layouts[buffer]
                layout = self._bind((whole.span, whole.shape, tuple(whole.strides)))
                return [
                    f"{self._bind(_resize)}({self._holder(buffer)}, *{layout})",
                    self._fetch_address(buffer),
                ]
            case steps.Launch():
                return [self._launch(step)]
            case steps.DrawSeed(buffer, generator):  # gems leaves this one overload to torch.
                return [f"{self._holder(buffer)}.random_(generator={self._spell(generator)})"]
            case steps.BumpVersion(buffers):
                return [self._call(torch.autograd.graph.increment_version, list(buffers))]
            case steps.HostCall(function, arguments):
                return [f"{self._name(step)} = {self._call(function, *arguments)}"]
            case steps.TorchCall(function, arguments, results):
                call = f"[{', '.join(map(self._holder, results))}] = {self._call(function, *arguments)}"
                return [call, *(self._fetch_address(each) for each in results if each in self.layouts)]
            case steps.Free(buffer):
                return [f"{self._holder(buffer)} = None"]

    def _launch(self, step: steps.Launch) -> str:
        call = step.executable
        if not isinstance(call, PackedCall):
            owners = [each.source.buffer if isinstance(each.source, Array) else None for each in call.values]
            return (
                f"{self._bind(call.run)}([{', '.join(map(self._word, call.values))}], {self._spell(owners)})"
            )
        return f"if status := {self._packed_call(call)}: {self._bind(call.fail)}(status)"

    def _packed_call(self, call: PackedCall) -> str:
        return f"{self._bind(packed_function(call.function))}({self._block(call.header, call.values)})"

    def _block(self, header: Sequence[int], arguments: Sequence[Value]) -> str:
        formats = "".join(FLOAT_FORMATS.get(each.type, "q") for each in arguments)
        pack = _packer(f"={8 * len(header)}s{formats}")
        return f"{self._bind(pack)}({', '.join([self._bind_header(header), *map(self._word, arguments)])})"

    def _bind_header(self, words: Sequence[int]) -> str:
        return self._bind(struct.pack(f"={len(words)}q", *words))

    def _word(self, value: Value) -> str:
        """An address or a number."""
        if not isinstance(array := value.source, Array):
            return self._spell(value.source)
        assert array.buffer
        base = self._address(array.buffer)
        return f"{base} + {self._bind(array.offset * array.dtype.itemsize)}" if array.offset else base

    def _spell(self, value: Any) -> str:
        match value:
            case Array():
                return self._tensor(value)
            case Buffer():
                return self._holder(value)
            case Number():
                return self._spell(value.value)
            case values.Argument():
                return _argument(value.reference)
            case values.Item():
                return f"{self._tensor(value.array)}.item()"
            case values.Converted():
                return f"{value.kind.__name__}({self._spell(value.value)})"
            case values.Computed():
                return self._call(value.function, *value.arguments)
            case steps.HostCall():
                return self._name(value)
            case list():
                return f"[{', '.join(map(self._spell, value))}]"
            case tuple():
                return f"({''.join(self._spell(item) + ', ' for item in value)})"
        return self._bind(value)

    def _tensor(self, array: Array) -> str:
        assert array.buffer
        whole, source = self.layouts[array.buffer], self._holder(array.buffer)
        if whole.dtype != array.dtype:
            source = f"{source}.view({self._bind(array.dtype)})"
        if (whole.shape, whole.strides, 0) == (array.shape, array.strides, array.offset):
            return source
        layout = self._bind((array.shape, tuple(array.strides), array.offset))
        return f"{self._bind(torch_internals.reinterpret)}({source}, *{layout})"

    def _holder(self, buffer: Buffer) -> str:
        """The tensor that holds the buffer."""
        if isinstance(buffer.origin, ArgumentRef):
            return _argument(buffer.origin)
        return self._name(buffer) if buffer.origin is None else self._bind(buffer.origin)

    def _address(self, buffer: Buffer) -> str:
        return f"{self._name(buffer)}_at"

    def _fetch_address(self, buffer: Buffer) -> str:
        return f"{self._address(buffer)} = {self._holder(buffer)}.data_ptr()"

    def _call(self, function: Callable[..., Any], *arguments: Any) -> str:
        return f"{self._bind(function)}({', '.join(map(self._spell, arguments))})"

    def _name(self, named: Buffer | steps.HostCall) -> str:
        return self.names.setdefault(named, f"t{len(self.names)}")

    def _bind(self, value: object) -> str:
        name = f"_{len(self.scope)}"
        self.scope[name] = value
        return name


def _argument(reference: ArgumentRef) -> str:
    return f"a{reference.position}" + ("" if reference.item is None else f"[{reference.item}]")


@lru_cache(maxsize=4096)
def _compile(source: str) -> CodeType:
    return compile(source, "<gems plan>", "exec")


@lru_cache(maxsize=1024)
def _packer(layout: str) -> Callable[..., bytes]:
    return struct.Struct(layout).pack


def _resize(tensor: torch.Tensor, span: int, shape: Sequence[int], strides: Sequence[int]) -> None:
    tensor.resize_(span).as_strided_(shape, strides)


def _any_read_only(tensors: list[torch.Tensor]) -> bool:
    return not torch.is_inference_mode_enabled() and any(map(torch.Tensor.is_inference, tensors))


def _any_overlap(starts: list[int], facts: list[tuple[int, bool]]) -> bool:
    """Sweeps the spans in the order of their addresses. `facts` has each one's size, and whether it is
    written.
    """
    end_of_any = end_of_written = 0
    for start, (size, is_written) in sorted(zip(starts, facts, strict=True)):
        if start < (end_of_any if is_written else end_of_written):
            return True
        end_of_any = max(end_of_any, start + size)
        end_of_written = max(end_of_written, (start + size) * is_written)
    return False
