"""Constant folding: what depends on weights alone is computed once, and again when they change."""

import operator
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ..interop.torch_internals import version_of
from ..runtime.locks import fork_safe_lock
from .nodes import base_of, example_of, is_pure, pinned_nodes, remove_dead_code, written_inputs
from .sizes import has_fixed_layout

_lock = fork_safe_lock()
# By recipe, so that a model's graphs, such as those of prefill and of decoding, share one copy.
_shared: "weakref.WeakValueDictionary[Hashable, torch.Tensor]" = weakref.WeakValueDictionary()


class _Folded(NamedTuple):
    stamps: list[tuple[int, int]]
    values: list[torch.Tensor]
    watchers: list[weakref.ref[torch.Tensor]]


def frozen_nodes(graph: torch.fx.Graph, static: frozenset[int]) -> set[Node]:
    """Those whose values depend only on parameters and buffers that the graph does not write."""
    inputs, pinned = graph.find_nodes(op="placeholder"), pinned_nodes(graph)
    frozen = {inputs[k] for k in static if _is_plain(example_of(inputs[k]))} - written_inputs(graph)
    for node in graph.nodes:
        # The user may change a result, so that is computed in each call.
        is_result = any(each in pinned for each in (node, *filter(_is_item, node.users)))
        operands = node.all_input_nodes
        if is_pure(node) and operands and frozen.issuperset(operands) and not is_result:
            frozen.add(node)
    return frozen


def _is_item(node: Node) -> bool:
    return node.target is operator.getitem


def _is_plain(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and example.layout == torch.strided and has_fixed_layout(example)


class Constants:
    """The values of `nodes`, which follow a graph's own inputs.

    Dynamo calls one graph with the weights of every model of the same kind, so they are kept for each model.
    """

    def __init__(self, inputs: Sequence[Node], nodes: Sequence[Node]) -> None:
        self.positions = frozenset(range(len(inputs), len(inputs) + len(nodes)))
        self._nodes, needed, pending = nodes, set(), list(nodes)
        while pending:
            if (node := pending.pop()) not in needed:
                needed.add(node)
                pending += node.all_input_nodes
        self._sources = {node: position for position, node in enumerate(inputs) if node in needed}
        self._by_model: dict[tuple[int, ...], _Folded] = {}

    def of(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        weights = [arguments[position] for position in self._sources.values()]
        model, stamps = tuple(map(id, weights)), list(map(_stamp, weights))
        folded = self._by_model.get(model)
        if folded is None or folded.stamps != stamps:
            del folded  # The old constants go before the new ones are made.
            with _lock:
                self._by_model.pop(model, None)
                by_model = self._by_model
                watchers = [weakref.ref(each, lambda _: by_model.pop(model, None)) for each in weights]
                folded = by_model[model] = _Folded(stamps, self._compute(weights), watchers)
        return folded.values

    def _compute(self, weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        sources = dict(zip(self._sources, weights, strict=True))

        def recipe(node: Node) -> Hashable:
            if node in sources:
                return _Identity(sources[node]), _stamp(sources[node])
            others = repr(map_arg((node.args, node.kwargs), lambda _: "node"))
            return node.target, others, *map(recipe, _operands(node))

        def value(node: Node) -> Any:
            if node in sources:
                return sources[node].detach()
            arguments, named = map_arg((node.args, node.kwargs), value)
            return node.target(*arguments, **named)  # type: ignore[operator]

        values = []
        with torch.no_grad(), torch.autocast(weights[0].device.type if weights else "cpu", enabled=False):
            for node in self._nodes:
                key = recipe(node)
                known = _shared.get(key)
                values.append(_shared.setdefault(key, value(node)) if known is None else known)
        return values


class _Identity:
    """Stands for a tensor in a key, without keeping it alive. It equals nothing once the tensor is gone."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.reference, self.address = weakref.ref(tensor), id(tensor)

    def __hash__(self) -> int:
        return self.address

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.reference() is other.reference() is not None


def _operands(node: Node) -> list[Node]:
    """In order, and as often as they appear."""
    found: list[Node] = []
    map_arg((node.args, node.kwargs), found.append)
    return found


def _stamp(tensor: torch.Tensor) -> tuple[int, int]:
    """A tensor that was made in inference mode has no version."""
    return tensor.data_ptr(), 0 if tensor.is_inference() else version_of(tensor)


def fold_constants(module: GraphModule, static: frozenset[int]) -> Constants:
    """Replaces each computed constant by a new input. Views stay, since they cost nothing."""
    graph = module.graph
    inputs, frozen = graph.find_nodes(op="placeholder"), frozen_nodes(graph, static)
    used = (
        each for node in graph.nodes if node not in frozen for each in node.all_input_nodes if each in frozen
    )
    folded = [each for each in dict.fromkeys(map(base_of, used)) if each.op != "placeholder"]

    recipes, copies = torch.fx.Graph(), dict[Node, Node]()
    for node in graph.nodes:
        if node in frozen or node.op == "placeholder":
            copies[node] = recipes.node_copy(node, copies.__getitem__)
    last = inputs[-1] if inputs else None
    for node in folded:
        with graph.inserting_after(last):
            last = graph.placeholder(f"{node.name}_folded")
        node.replace_all_uses_with(last)
    remove_dead_code(graph)
    return Constants([copies[each] for each in inputs], [copies[each] for each in folded])
