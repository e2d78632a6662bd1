"""Makes the plan for a call: the default rules are asked first, and then the operator's planner."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from ..backends.backend import Backend
from ..backends.defaults import DefaultRule, Facts, is_served
from ..backends.selection import get_torch_device_ctx
from ..interop.torch_internals import Argument, is_written, type_of
from ..meta.array import ArgumentRef, Array, Buffer
from ..meta.declining import Declined, decline, require
from ..plan import values
from ..plan.builder import Builder, active
from ..plan.number import Number
from ..plan.steps import Plan
from ..templates.copying import clone
from .arguments import Dynamic, TensorInfo, Unsupported
from .facts import facts_of
from .registry import Operator

STOCK_IS_FASTER = "stock is faster"


@dataclass(frozen=True)
class Planning:
    operator: Operator
    backend: Backend
    # Called while the device is current. None under `force=True`.
    rules_on: Callable[[torch.device], Sequence[DefaultRule]] | None = None

    def plan(self, arguments: Sequence[Any], run_now: Callable[[Plan], Any] | None = None) -> Plan:
        """`arguments` are as `arguments.describe` gives them. See `Builder` for `run_now`."""
        builder = Builder(self.backend, _device_of(self.backend, arguments), run_now)
        builder.dtypes |= self.operator.dtypes
        try:
            with self._stand_ins(builder, arguments) as stand_ins:
                if self.rules_on:
                    rules = self.rules_on(builder.device)
                    require(is_served(rules, facts_of(self.operator, stand_ins)), STOCK_IS_FASTER)
                return builder.finish(_owned(builder, self.operator.plan(stand_ins), set()))
        except Declined as declined:
            return builder.declined(declined.reason)

    def facts(self, arguments: Sequence[Any]) -> Facts:
        """What the rules would be asked about this call."""
        builder = Builder(self.backend, _device_of(self.backend, arguments), None)
        with self._stand_ins(builder, arguments) as stand_ins:
            return facts_of(self.operator, stand_ins)

    @contextmanager
    def _stand_ins(self, builder: Builder, arguments: Sequence[Any]) -> Iterator[list[Any]]:
        token = active.set(builder)
        try:
            with get_torch_device_ctx(builder.device):
                pairs = enumerate(zip(self.operator.arguments, arguments, strict=True))
                yield [self._stand_in(builder, *pair, ArgumentRef(position)) for position, pair in pairs]
        finally:
            active.reset(token)

    def _stand_in(self, builder: Builder, argument: Argument, value: Any, reference: ArgumentRef) -> Any:
        """What the planner gets for an argument."""
        if type(value) is list:
            return [
                self._stand_in(builder, argument, item, ArgumentRef(reference.position, k))
                for k, item in enumerate(value)
            ]
        if argument.name in self.operator.unread:
            return None
        match value:
            case TensorInfo():
                return _array(builder, value, reference, is_written(argument))
            case Dynamic(kind):
                deferred = values.Argument(reference, kind)
                return deferred if kind is torch.Generator else Number(deferred, kind)
            case Unsupported(reason):
                decline(reason)
        is_dynamic = argument.name in self.operator.dynamic
        require(is_dynamic or value is None or "Tensor" not in type_of(argument), "number for a tensor")
        return value


def _array(builder: Builder, tensor: TensorInfo, reference: ArgumentRef, is_output: bool) -> Array:
    is_foreign = tensor.device != builder.device
    require(not is_foreign or (tensor.device.type == "cpu" and not is_output), "tensors on several devices")
    buffer = Buffer(reference, tensor.is_aligned, is_on_host=is_foreign)
    array = builder.add_buffer(buffer, tensor.shape, tensor.strides, tensor.dtype)
    if is_output:
        require(not array.may_overlap_itself, "overlapping output")
        builder.written.add(buffer)
    return array


def _owned(builder: Builder, result: Any, seen: set[Buffer]) -> Any:
    """Each result is a tensor of its own, or else the argument that was written."""
    if isinstance(result, list | tuple):
        return type(result)(_owned(builder, item, seen) for item in result)
    if isinstance(result, Number):
        return result.value
    if not isinstance(result, Array):
        return result
    if result.buffer in builder.written:
        return builder.layouts[result.buffer]
    if result.buffer is None or not result.buffer.is_temporary or result.buffer in seen:
        result = clone(result)
    assert result.buffer
    seen.add(result.buffer)
    return result


def _device_of(backend: Backend, arguments: Sequence[Any]) -> torch.device:
    if backend.is_cpu:
        return torch.device("cpu")
    for argument in arguments:
        for item in argument if type(argument) is list else [argument]:
            device = item.device if isinstance(item, TensorInfo) else item
            if (
                isinstance(device, torch.device)
                and device.type == backend.device_type
                and device.index is not None
            ):
                return device
    return torch.device(backend.device_type, torch.get_device_module(backend.device_type).current_device())
