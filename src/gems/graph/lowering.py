"""Walks a graph, and has each node planned. What a planner declines is left to torch, in its place."""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ..dispatch.arguments import NUMBERS
from ..dispatch.failures import warn_of_failure
from ..dispatch.policy import Policy
from ..dispatch.recording import Outcome
from ..meta.array import ArgumentRef, Array, Buffer
from ..meta.declining import Declined
from ..plan.builder import NeedsData, empty
from ..plan.values import Computed, buffers_in
from ..templates.copying import copy
from .builder import GraphBuilder
from .layouts import Layout, is_aligned, walk_alike
from .nodes import example_of, is_view, name_of_op, pinned_nodes, written_by, written_inputs
from .planned_calls import plan_call
from .sizes import SYMBOLIC, has_fixed_layout
from .torch_calls import leave_to_torch


class CheckedInput(NamedTuple):
    """Its layout is checked in each call."""

    position: int
    layout: Layout
    may_copy: bool  # Whether a copy with that layout can take its place.


@dataclass
class Lowered:
    results: list[Any] = field(default_factory=list)  # Arrays, and what only Python sees.
    checked: list[CheckedInput] = field(default_factory=list)
    outcomes: Counter[Outcome] = field(default_factory=Counter)  # For `gems.record()`.


class Lowering:
    """Dynamo has guarded the layouts of the inputs at the `trusted` positions, unless they are symbolic."""

    def __init__(self, module: GraphModule, builder: GraphBuilder, policy: Policy, trusted: frozenset[int]):
        self.module, self.builder, self.policy, self.trusted = module, builder, policy, trusted
        self.pinned, self.written = pinned_nodes(module.graph), written_inputs(module.graph)
        self.values: dict[Node, Any] = {}
        self.lowered = Lowered()
        self.unclaimed: set[Buffer] = set()  # Made by an op, and not yet the memory of a pinned node.

    def run(self, arguments: Sequence[Any]) -> Lowered:
        for position, node in enumerate(self.module.graph.find_nodes(op="placeholder")):
            self.values[node] = self._input(node, position, arguments[position])
        for node in self.module.graph.nodes:
            if node.op == "get_attr":
                self.values[node] = self._attribute(operator.attrgetter(node.target)(self.module))
            elif node.op == "call_function":
                self.values[node] = self._pinned(node, self._call(node))
            elif node.op == "output":
                self.lowered.results = list(map_arg(node.args[0], self._result))
        return self.lowered

    def _input(self, node: Node, position: int, argument: Any) -> Any:
        builder, example, buffer = self.builder, example_of(node), Buffer(ArgumentRef(0, position))
        if isinstance(example, SYMBOLIC):
            return builder.sizes.of(example)
        if node in self.written:
            builder.written.add(buffer)
        if not builder.suits_kernels(argument):
            return argument if type(example) in NUMBERS else buffer
        is_folded = example is None
        is_trusted = is_folded or (position in self.trusted and has_fixed_layout(example))
        if is_trusted and is_aligned(argument) and not argument.is_neg():
            return builder.add_tensor(buffer, Layout.of(argument))
        layout = Layout.of(argument) if is_folded else builder.sizes.layout_of(example)
        self.lowered.checked.append(CheckedInput(position, layout, node not in self.written))
        return builder.add_tensor(buffer, layout)

    def _attribute(self, value: Any) -> Any:
        if not self.builder.suits_kernels(value) or value.is_neg():
            return value
        return self.builder.add_tensor(Buffer(value, is_aligned=False), Layout.of(value))

    def _result(self, node: Node) -> Any:
        value = self.values[node]
        if isinstance(value, Array) and is_view(node):  # Another tensor than its base, whatever its layout.
            return Computed(torch.Tensor.detach, (value,))
        return value

    def _call(self, node: Node) -> Any:
        if isinstance(example_of(node), SYMBOLIC):
            return self.builder.sizes.of(example_of(node))
        given: Any = map_arg((node.args, node.kwargs), self.values.__getitem__)
        arguments, named = list(given[0]), dict(given[1])
        if node.target is operator.getitem and isinstance(arguments[0], list | tuple):
            return operator.getitem(*arguments)
        name, writes = name_of_op(node.target), list(buffers_in([self.values[x] for x in written_by(node)]))
        try:
            with self.builder.working_for([name], writes) as allocated:
                result = plan_call(self.builder, self.policy, node, arguments, named)
        except Exception as error:
            reason = self._reason_to_decline(name, error)
        else:
            self.unclaimed |= allocated
            if not is_view(node):
                self.lowered.outcomes[Outcome(name, None)] += 1
            return result
        self.lowered.outcomes[Outcome(name, reason)] += 1
        with self.builder.working_for([f"{name}: {reason}"]):
            result = leave_to_torch(self.builder, node, arguments, named, writes)
        if not (is_view(node) or writes):
            self.unclaimed.update(buffers_in(result))
        return result

    def _reason_to_decline(self, name: str, error: Exception) -> str:
        if isinstance(error, Declined):
            return error.reason
        if isinstance(error, NeedsData):
            return "a size depends on data"
        if self.builder.fuses:  # The graph is planned again, in a way that shows whose fault it is.
            raise error
        return warn_of_failure(name, error)

    def _pinned(self, node: Node, value: Any) -> Any:
        """The value, or a copy if the node is pinned and the value's memory will not do."""
        if node not in self.pinned or not isinstance(value, Array) or written_by(node):
            return value
        assert value.buffer
        traced = self.builder.sizes.layout_of(example_of(node))
        if (
            value.shape != traced.shape
        ):  # Tracing is wrong about a few placeholders, such as unused statistics.
            traced = Layout(value.shape, tuple(value.strides), value.dtype)
        is_whole = value.offset == 0 and value.span == self.builder.layouts[value.buffer].span
        if (
            value.buffer in self.unclaimed
            and is_whole
            and walk_alike(value.shape, value.strides, traced.strides)
        ):
            self.unclaimed.remove(value.buffer)
            return value.as_strided(traced.shape, traced.strides)
        with self.builder.working_for([name_of_op(node.target)]):
            strides = None if traced.may_overlap_itself else traced.strides
            return copy(empty(value.shape, value.dtype, strides), value)
