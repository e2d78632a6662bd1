"""Runs each op's own planner on a graph's nodes. What a planner declines is left to torch, in its place."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ..dispatch.arguments import NUMBERS
from ..dispatch.catalogue import operators_of
from ..dispatch.failures import warn_of_failure
from ..dispatch.policy import Policy, is_seeded
from ..dispatch.recording import Outcome
from ..dispatch.registry import Operator
from ..fused.declare import operator_of
from ..interop.torch_internals import Overload, tree_leaves, type_of
from ..meta.array import ArgumentRef, Array, Buffer, Strides
from ..meta.declining import Declined, decline, require
from ..meta.dtypes import ALL, name_of
from ..meta.symbolic import SymInt, specialised
from ..plan.builder import NeedsData, empty
from ..plan.number import Number
from ..plan.steps import TorchCall
from ..plan.values import Computed, Deferred, buffers_in
from ..templates.copying import clone, copy
from .builder import GraphBuilder
from .layouts import Layout, conformed, walk_alike
from .nodes import example_of, is_view, pinned_nodes, written_by, written_inputs
from .planners import ATEN_PLANNERS
from .sizes import SYMBOLIC, Sizes, has_fixed_layout
from .views import VIEWS

aten = torch.ops.aten
# Constructors that have no planner, because torch makes them of an allocation and perhaps this op.
_FILLERS = {
    **dict.fromkeys(
        (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
    ),
    **dict.fromkeys((aten.rand, aten.rand_like), aten.uniform_.default),
    **dict.fromkeys((aten.randn, aten.randn_like), aten.normal_.default),
}


class CheckedInput(NamedTuple):
    """Its layout is checked in each call."""

    position: int
    layout: Layout
    may_copy: bool  # Whether a copy with that layout can take its place.


@dataclass
class Lowered:
    results: Any  # Arrays, and what only Python sees.
    checked: list[CheckedInput]
    outcomes: Counter[Outcome]  # For `gems.record()`.


class Lowering:
    """Dynamo has guarded the layouts of the inputs at the `trusted` positions, unless they are symbolic."""

    def __init__(
        self,
        module: GraphModule,
        builder: GraphBuilder,
        sizes: Sizes,
        policy: Policy,
        trusted: frozenset[int],
    ) -> None:
        self.module, self.builder, self.sizes, self.policy, self.trusted = (
            module,
            builder,
            sizes,
            policy,
            trusted,
        )
        self.pinned, self.written = pinned_nodes(module.graph), written_inputs(module.graph)
        self.values: dict[Node, Any] = {}
        self.lowered = Lowered(None, [], Counter())
        self.unclaimed: set[Buffer] = set()  # Made by an op, and not yet the memory of a pinned node.

    def run(self, arguments: Sequence[Any]) -> Lowered:
        for position, node in enumerate(self.module.graph.find_nodes(op="placeholder")):
            self.values[node] = self._input(node, position, arguments[position])
        for node in self.module.graph.nodes:
            if node.op == "get_attr":
                self.values[node] = self._attribute(operator.attrgetter(node.target)(self.module))
            elif node.op == "call_function":
                self.values[node] = self._call(node)
            elif node.op == "output":
                self.lowered.results = list(map_arg(node.args[0], self._result))
        return self.lowered

    def _suits_kernels(self, tensor: Any) -> bool:
        return (
            isinstance(tensor, torch.Tensor)
            and (tensor.device, tensor.layout, tensor.is_nested)
            == (self.builder.device, torch.strided, False)
            and not (tensor.is_complex() or tensor.is_quantized)
            and tensor.dtype not in self.builder.backend.missing_dtypes
        )

    def _array(self, buffer: Buffer, layout: Layout) -> Array:
        """Of any dtype: a planner declines those that it does not take."""
        self.builder.layouts[buffer] = Array(buffer, layout.shape, Strides(layout.strides), layout.dtype)
        return self.builder.layouts[buffer]

    def _input(self, node: Node, position: int, argument: Any) -> Any:
        example, buffer = example_of(node), Buffer(ArgumentRef(0, position))
        if isinstance(example, SYMBOLIC):
            return self.sizes.of(example)
        if node in self.written:
            self.builder.written.add(buffer)
        if not self._suits_kernels(argument):
            return argument if type(example) in NUMBERS else buffer
        is_fixed = example is None or (
            position in self.trusted and has_fixed_layout(example)
        )  # None: folded.
        if is_fixed and argument.is_cpu and not argument.is_neg():
            return self._array(buffer, Layout.of(argument))
        layout = Layout.of(argument) if example is None else self.sizes.layout_of(example)
        self.lowered.checked.append(CheckedInput(position, layout, node not in self.written))
        return self._array(buffer, layout)

    def _attribute(self, value: Any) -> Any:
        is_table = self._suits_kernels(value) and not value.is_neg()
        return self._array(Buffer(value, is_aligned=False), Layout.of(value)) if is_table else value

    def _result(self, node: Node) -> Any:
        """A view is another tensor than its base, even with the same layout."""
        value = self.values[node]
        return (
            Computed(torch.Tensor.detach, (value,)) if isinstance(value, Array) and is_view(node) else value
        )

    def _call(self, node: Node) -> Any:
        if isinstance(example_of(node), SYMBOLIC):
            return self.sizes.of(example_of(node))
        given: Any = map_arg((node.args, node.kwargs), self.values.__getitem__)
        arguments, named = given
        if node.target is operator.getitem and isinstance(arguments[0], list | tuple):
            return self._pinned(node, operator.getitem(*arguments))
        name = name_of_target(node.target)
        writes = [buffer for each in written_by(node) for buffer in buffers_in(self.values[each])]
        try:
            with self.builder.working_for([name], writes) as allocated:
                result = self._plan(node, list(arguments), dict(named), writes)
        except Declined as declined:
            reason = declined.reason
        except NeedsData:
            reason = "a size depends on data"
        except Exception as error:
            if self.builder.fuses:  # The graph is planned again, in a way that shows whose fault it is.
                raise
            reason = warn_of_failure(name, error)
        else:
            self.unclaimed |= allocated
            if not is_view(node):
                self.lowered.outcomes[Outcome(name, None)] += 1
            return self._pinned(node, result)
        self.lowered.outcomes[Outcome(name, reason)] += 1
        with self.builder.working_for([f"{name}: {reason}"]):
            return self._leave_to_torch(node, arguments, named, writes)

    def _plan(self, node: Node, arguments: list[Any], named: dict[str, Any], writes: list[Buffer]) -> Any:
        target, examples = node.target, tree_leaves(example_of(node))
        for value in tree_leaves((arguments, named)):
            require(
                not isinstance(value, Buffer | Deferred | torch.Tensor | complex),
                "an operand that only torch takes",
            )
        require(
            all(self._suits_kernels(x) for x in examples if isinstance(x, torch.Tensor)),
            "a result that only torch makes",
        )
        if target in VIEWS:
            return VIEWS[target](*arguments, **named)
        if (packet := getattr(target, "overloadpacket", None)) in _FILLERS and not named.get("generator"):
            require(not named.get("pin_memory"), "pinned memory")
            shape, strides, dtype = self.sizes.layout_of(examples[0])
            out, filler = empty(shape, dtype, strides), _FILLERS[packet]
            return self._plan_operator(self._operator(filler), [out], {}) if filler else out
        if planner := ATEN_PLANNERS.get(target) or getattr(target, "planner", None):
            _require_dtypes([*arguments, *named.values()], ALL)
            result = planner(*arguments, **named)
        else:
            result = self._plan_operator(self._operator(target), arguments, named)
        # An argument that the graph will overwrite cannot stand in for its copy.
        stale = self.builder.written.difference(writes)
        return _mapped(lambda x: clone(x) if x.buffer is None or x.buffer in stale else x, result)

    def _operator(self, target: Any) -> Operator:
        is_aten = isinstance(target, Overload) and target.namespace == "aten"
        found = operators_of(self.builder.backend).get(target.__name__) if is_aten else operator_of(target)
        if not found:
            decline("no kernel")
        require(self.policy.allows(found) or not is_seeded(target), "draws torch's random numbers")
        return self.policy.restricted(found)

    def _plan_operator(self, op: Operator, arguments: list[Any], named: dict[str, Any]) -> Any:
        given = op.defaults | dict(zip((each.name for each in op.arguments), arguments, strict=False)) | named
        values = []
        for argument in op.arguments:
            value = None if argument.name in op.unread else _as_list(given[argument.name])
            if not op.module.startswith("gems."):  # A plug-in's planners are promised integers.
                value = specialised(value)
            if argument.name in op.dynamic and value is not op.defaults.get(argument.name):
                value = _as_numbers(value)
            else:
                require(not _is_number(value) or "Tensor" not in type_of(argument), "number for a tensor")
            values.append(value)
        self.builder.dtypes = ALL | op.dtypes
        _require_dtypes(values, self.builder.dtypes)
        try:
            return op.plan(values)
        finally:
            self.builder.dtypes = ALL

    def _pinned(self, node: Node, value: Any) -> Any:
        if node not in self.pinned or not isinstance(value, Array) or written_by(node):
            return value
        assert value.buffer
        layout = self.sizes.layout_of(example_of(node))
        if value.buffer in self.unclaimed:
            whole = self.builder.layouts[value.buffer]
            is_whole = value.offset == 0 and value.span == whole.span
            if is_whole and (
                value.shape != layout.shape or walk_alike(value.shape, value.strides, layout.strides)
            ):
                self.unclaimed.discard(value.buffer)
                return (
                    value.as_strided(layout.shape, layout.strides) if value.shape == layout.shape else value
                )
        with self.builder.working_for([name_of_target(node.target)]):
            return copy(
                empty(value.shape, value.dtype, None if layout.may_overlap_itself else layout.strides), value
            )

    def _leave_to_torch(self, node: Node, arguments: Sequence[Any], named: Any, writes: list[Buffer]) -> Any:
        example = example_of(node)
        is_list = isinstance(example, list | tuple) and all(
            x is None or isinstance(x, torch.Tensor) for x in example
        )
        examples = list(example) if is_list else [example]
        used = {user.args[1] for user in node.users if user.target is operator.getitem} if is_list else {0}
        layouts = [
            self.sizes.layout_of(each) if k in used and node.users and self._suits_kernels(each) else None
            for k, each in enumerate(examples)
        ]
        buffers = [Buffer() for _ in examples]
        operands = (tuple(map(_as_list, arguments)), tuple(map(_as_list, named.values())))
        run = partial(_run_in_torch, node.target, tuple(named), is_list)
        self.builder.steps.append(TorchCall(run, (*operands, layouts), buffers, writes))
        bases = {
            base
            for x in buffers_in(operands)
            for base in self.builder.bases.get(x, {x} & self.builder.written)
        }
        if bases:
            self.builder.bases |= dict.fromkeys(buffers, bases)
        self.unclaimed.update(buffers)
        results = [
            self._array(x, layout) if layout else x for x, layout in zip(buffers, layouts, strict=True)
        ]
        return results if is_list else self._pinned(node, results[0])


def _run_in_torch(
    target: Any, names: Sequence[str], is_list: bool, arguments: Sequence[Any],
    named: Sequence[Any], layouts: Sequence[Any],
) -> list[Any]:  # fmt: skip
    result = target(*arguments, **dict(zip(names, named, strict=True)))
    pairs = zip(result if is_list else [result], layouts, strict=True)
    return [each if layout is None else conformed(each, Layout(*layout)) for each, layout in pairs]


def _require_dtypes(values: list[Any], dtypes: frozenset[torch.dtype]) -> None:
    for array in (each for each in tree_leaves(values) if isinstance(each, Array)):
        require(array.dtype in dtypes, f"dtype {name_of(array.dtype)}")


def name_of_target(target: Any) -> str:
    """As `gems.record()` names it."""
    if isinstance(target, Overload) and target.namespace != "aten":
        return f"{target.namespace}.{target.__name__}".removesuffix(".default")
    return getattr(target, "__name__", str(target))


def _mapped(function: Callable[[Array], Array], result: Any) -> Any:
    if isinstance(result, list | tuple):
        return [_mapped(function, each) for each in result]
    require(not isinstance(result, Number | Deferred), "a result that is a number")
    return function(result) if isinstance(result, Array) else result


def _as_list(value: Any) -> Any:
    """FX has a list type of its own."""
    return list(value) if isinstance(value, list | tuple) else value


def _is_number(value: Any) -> bool:
    return type(value) in NUMBERS or type(value) is SymInt


def _as_numbers(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_numbers, value))
    return Number(value, value.__class__) if _is_number(value) else value
