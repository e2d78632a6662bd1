"""Questions about a graph's nodes that rewriting and lowering share."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from ..interop.torch_internals import Overload, arguments_of, is_mutating, is_written
from .views import VIEWS

aten = torch.ops.aten


def is_call(node: Any, *targets: Any) -> bool:
    return isinstance(node, Node) and node.op == "call_function" and node.target in targets


def example_of(node: Node) -> Any:
    """What tracing made of it: a tensor without data, a symbolic size, or several."""
    return node.meta.get("val")


def is_view(node: Node) -> bool:
    """Whether it shares the memory of its first argument."""
    if node.target is operator.getitem:
        return isinstance(node.args[0], Node) and is_view(node.args[0])
    return isinstance(node.target, Overload) and (node.target in VIEWS or node.target.is_view)


def base_of(node: Node) -> Node:
    """The node whose memory it shares, which may be itself."""
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def written_by(node: Node) -> list[Node]:
    if not (isinstance(node.target, Overload) and is_mutating(node.target)):
        return []
    pairs = zip(arguments_of(node.target), node.args, strict=False)
    written = [value for argument, value in pairs if is_written(argument)]
    return [each for value in written for each in (value if isinstance(value, list | tuple) else [value])]  # type: ignore[misc]


def written_inputs(graph: Graph) -> set[Node]:
    return {base_of(each) for node in graph.nodes for each in written_by(node)}


def pinned_nodes(graph: Graph) -> set[Node]:
    """Those that must get memory of their own, with the layout that was traced.

    The user sees a result's strides, and `as_strided` and its relatives count from those of their input.
    """
    pinned = set()
    for node in graph.nodes:
        reads_strides = "as_strided" in str(node.target) or (is_view(node) and node.target not in _FREE_VIEWS)
        if node.op == "output" or reads_strides:
            pinned |= {base_of(each) for each in node.all_input_nodes}
    return pinned


_FREE_VIEWS = {operator.getitem, *VIEWS} - {aten.view.dtype}


def insert_call(before: Node, target: Any, *arguments: Any, **named: Any) -> Node:
    with before.graph.inserting_before(before):
        return before.graph.call_function(target, arguments, named)


def replace(old: Node, new: Node) -> None:
    """`old` stays until dead code is removed."""
    if "val" not in new.meta:
        new.meta.update(old.meta)
    old.replace_all_uses_with(new)


def remove_dead_code(graph: Graph) -> None:
    """An unused random op stays, since it advances the generator."""
    graph.eliminate_dead_code(lambda node: node.is_impure() or not is_pure(node))


def is_pure(node: Node) -> bool:
    target = node.target
    if isinstance(target, Overload):
        is_random = torch.Tag.nondeterministic_seeded in target.tags and "attention" not in str(target)
        return target.namespace in ("aten", "gems") and not (is_random or is_mutating(target))
    return target is operator.getitem or hasattr(target, "planner")
