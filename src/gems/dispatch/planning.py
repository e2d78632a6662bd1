"""Runs an operator's planner on a call's arguments, and turns the plan into a Python function."""

import builtins
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import torch

from ..backends.backend import Backend
from ..backends.defaults import Rule, Sizes, alignment_of_outputs
from ..backends.selection import get_torch_device_ctx
from ..interop import torch_internals
from ..interop.torch_internals import Argument, is_written, type_of
from ..meta.array import Array, Buffer
from ..meta.declining import Declined, decline, require
from ..plan.addresses import address_lines
from ..plan.builder import Deferred, Plan, active
from ..plan.number import Number
from ..templates.copying import clone
from .registry import Operator

PLAIN_TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})
NUMBERS = frozenset({bool, int, float})


class Planning:
    def __init__(
        self, operator: Operator, backend: Backend, rules: Sequence[Rule], values: Sequence[Any]
    ) -> None:
        self.operator, self.rules, self.values = operator, rules, values
        self.plan = Plan(backend, _device_of(backend, values))
        self.plan.run_pending = self._run_pending
        self.parameters = [f"a{position}" for position in range(len(values))]
        self.written: list[Buffer] = []
        self.has_run = False  # In part: the plan then holds for this call alone.

    def function(self) -> Callable[..., Any]:
        """Takes the call's arguments, and returns its result or raises `Declined`."""
        plan, token = self.plan, active.set(self.plan)
        try:
            with get_torch_device_ctx(plan.device):
                arguments = list(map(self._stand_in, self.operator.arguments, self.values, self.parameters))
                self._require_a_win()
                result = self._owned(self.operator.plan(arguments))
                lines = [*self._pending_lines(), f"return {plan.spell(result)}"]
        except Declined as declined:
            lines = [plan.call(decline, declined.reason)]
        finally:
            active.reset(token)
        header = f"def run({', '.join(self.parameters)}):"
        code = _compile("\n ".join([header, *plan.settings, *self._on_device(lines)]))
        plan.run_pending = lambda: None
        return FunctionType(code.co_consts[0], plan.names | {"__builtins__": builtins})

    def _stand_in(self, argument: Argument, value: Any, source: str) -> Any:
        if isinstance(value, list | tuple):
            return [self._stand_in(argument, item, f"{source}[{k}]") for k, item in enumerate(value)]
        if argument.name in self.operator.unread:
            return None
        if isinstance(value, torch.Tensor):
            return self._array(value, source, is_written(argument))
        if isinstance(value, torch.Generator):
            return Deferred(source)
        require(not isinstance(value, complex), "dtype complex")
        is_dynamic = argument.name in self.operator.dynamic
        if type(value) in NUMBERS and is_dynamic and value is not self.operator.defaults.get(argument.name):
            return Number(source, type(value))
        require(is_dynamic or value is None or "Tensor" not in type_of(argument), "number for a tensor")
        return value

    def _array(self, tensor: torch.Tensor, source: str, writes: bool) -> Array:
        require(type(tensor) in PLAIN_TENSORS, "tensor subclass")
        require(not torch_internals.is_lazy(tensor), "negative view or zero tensor")
        require(not (torch_internals.HAS_NAMED_TENSORS and tensor.has_names()), "named tensor")  # type: ignore[attr-defined]
        plan, is_foreign = self.plan, tensor.device != self.plan.device
        require(not is_foreign or (tensor.is_cpu and not writes), "tensors on several devices")
        name = source.replace("[", "_").replace("]", "")
        if name != source:
            plan.guards.append(f"{name} = {source}")
        buffer = Buffer(name, True, plan.backend.is_cpu or tensor.data_ptr() % 16 == 0, is_foreign)
        array = plan.add_buffer(buffer, tensor.shape, tensor.stride(), tensor.dtype)
        if writes:
            require(not array.may_overlap_itself, "overlapping output")
            self.written.append(buffer)
        return array

    def _require_a_win(self) -> None:
        dtype, sizes = _facts_for_rules(list(self.plan.layouts.values()))
        require(next((rule.serve for rule in self.rules if rule.fits(dtype, sizes)), True), "stock is faster")

    def _owned(self, result: Any, seen: set[Buffer] | None = None) -> Any:
        """Each result is a tensor of its own, or else the argument that was written."""
        plan, seen = self.plan, set() if seen is None else seen
        if isinstance(result, list | tuple):
            return type(result)(self._owned(item, seen) for item in result)
        if not isinstance(result, Array):
            return result
        if result.buffer in self.written:
            return plan.layouts[result.buffer]
        if result.buffer is None or result.buffer.is_argument or result.buffer in seen:
            result = clone(result)
        assert result.buffer
        seen.add(result.buffer)
        return result

    def _pending_lines(self) -> list[str]:
        plan = self.plan
        lines = [*plan.guards, *address_lines(plan, self.written)]
        allocator = plan.backend.allocator or (
            lambda size: torch_internals.allocator(plan.backend.device_type)
        )
        for step in plan.steps:
            if isinstance(step, Buffer):
                whole, name = plan.layouts[step], step.tensor
                layout = ", ".join(map(plan.bind, (whole.shape, tuple(whole.strides), whole.dtype)))
                allocate = plan.bind(allocator(whole.span * whole.dtype.itemsize))
                lines += [f"{name} = {allocate}({layout})", f"{name}_at = {name}.data_ptr()"]
            else:
                lines.append(step)
        plan.guards, plan.steps = [], []
        return lines

    def _on_device(self, lines: list[str]) -> list[str]:
        plan = self.plan
        if plan.backend.is_cpu or torch.get_device_module(plan.device).device_count() == 1:
            return lines
        return [f"with {plan.call(get_torch_device_ctx, plan.device)}:", *(f" {line}" for line in lines)]

    def _run_pending(self) -> None:
        self.has_run = True
        self.plan.names.update(zip(self.parameters, self.values, strict=True))
        exec(_compile("\n".join(self._pending_lines())), self.plan.names)


def _facts_for_rules(arguments: list[Array]) -> tuple[torch.dtype | None, Sizes]:
    if not (largest := max(arguments, key=lambda array: array.numel, default=None)):
        return None, Sizes()
    sizes = Sizes(largest.numel, *largest.shape[-1:])
    if len(arguments) > 1 and all(array.ndim for array in arguments[-2:]):
        left, right = arguments[-2:]
        alignment = alignment_of_outputs(right.shape[-1], right.strides[-1])
        sizes = Sizes(*sizes[:2], math.prod(left.shape[:-1]), left.numel * right.shape[-1], alignment)
    return largest.dtype, sizes


def _device_of(backend: Backend, values: Sequence[Any]) -> torch.device:
    if backend.is_cpu:
        return torch.device("cpu")
    for value in values:
        for item in value if isinstance(value, list | tuple) else [value]:
            device = item.device if isinstance(item, torch.Tensor) else item
            if (
                isinstance(device, torch.device)
                and device.type == backend.device_type
                and device.index is not None
            ):
                return device
    return torch.device(backend.device_type, torch.get_device_module(backend.device_type).current_device())


@lru_cache(maxsize=4096)
def _compile(source: str) -> CodeType:
    """Sizes are bound to names, not written out, so plans for many shapes share one source."""
    return compile(source, "<gems plan>", "exec")
