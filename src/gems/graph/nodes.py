"""Questions about a graph's nodes that rewriting and lowering share."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..dispatch.policy import dropout_position, is_seeded
from ..interop.torch_internals import Overload, arguments_of, is_mutating, is_written
from .views import VIEWS

aten = torch.ops.aten

Value = Any  # A node, or a constant among a node's arguments.
RESHAPES = (aten.view.default, aten._unsafe_view.default)


def is_call(node: Any, *targets: Any) -> bool:
    return isinstance(node, Node) and node.op == "call_function" and node.target in targets


def example_of(node: Node) -> Any:
    """What tracing made of it: a tensor without data, a symbolic size, or several."""
    return node.meta.get("val")


def name_of_op(target: Any) -> str:
    """As `gems.record()` names it."""
    if isinstance(target, Overload) and target.namespace != "aten":
        return f"{target.namespace}.{target.__name__}".removesuffix(".default")
    return getattr(target, "__name__", str(target))


def is_tensor(value: Value) -> bool:
    return isinstance(value, Node) and isinstance(example_of(value), torch.Tensor)


def shape_of(node: Node) -> tuple[Any, ...]:
    return tuple(example_of(node).shape)


def hint_of(size: Any) -> int:
    """What it was when the graph was traced. Unlike `int`, this leaves no guard."""
    return size if isinstance(size, int) else size.node.hint or 0


def are_equal(first: Any, second: Any) -> bool:
    """Two sizes or tuples of them, in all calls that the graph serves."""
    return statically_known_true(sym_eq(first, second))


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
    if not isinstance(target, Overload):
        return target is operator.getitem or hasattr(target, "planner")
    if (dropout := dropout_position(target)) is not None:
        is_random = any(node.args[dropout : dropout + 1])
    else:
        is_random = is_seeded(target)
    return target.namespace in ("aten", "gems") and not (is_random or is_mutating(target))
