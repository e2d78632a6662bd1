"""Finds what models write out in several ops and one kernel does better. `fusion` could not see these."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.fx import Graph, Node

from ..interop.torch_internals import tree_leaves
from ..meta.dtypes import FLOATS
from .attention_pattern import fuse_attention
from .nodes import (
    RESHAPES,
    Value,
    are_equal,
    base_of,
    example_of,
    insert_call,
    is_call,
    is_pure,
    is_tensor,
    pinned_nodes,
    remove_dead_code,
    replace,
    shape_of,
    written_inputs,
)
from .planners import padded_convolution, rotary

aten = torch.ops.aten

_IN_PLACE = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
}


def rewrite(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.op == "call_function" and (pattern := _PATTERNS.get(node.target)):
            pattern(node)
    _share_repeated_work(graph)
    remove_dead_code(graph)


def _share_repeated_work(graph: Graph) -> None:
    """Common subexpression elimination: each layer of a transformer converts the same mask, for one."""
    first: dict[Hashable, Node] = {}
    pinned, written = pinned_nodes(graph), written_inputs(graph)
    for node in graph.nodes:
        is_private = base_of(node) not in pinned and written.isdisjoint(map(base_of, node.all_input_nodes))
        if node.op == "call_function" and is_pure(node) and is_private and is_tensor(node):
            # The text of the arguments tells 1 from 1.0 and True, and names each node.
            earlier = first.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if earlier is not node:
                node.replace_all_uses_with(earlier)


def _fuse_rotary(node: Value) -> None:
    """`x * cos + cat((-x2, x1), -1) * sin`, where x1 and x2 are the halves of x."""
    if node.kwargs or not all(is_call(each, aten.mul.Tensor) for each in node.args):
        return
    (x, cos), (joined, sin) = (each.args for each in node.args)
    if not (is_call(joined, aten.cat.default) and len(joined.users) == 1 and len(joined.args) == 2):
        return
    parts, dim = joined.args
    if (
        all(is_tensor(each) and shape_of(each) for each in (x, cos, sin))
        and example_of(x).dtype in FLOATS
        and are_equal(shape_of(x), shape_of(node))
        and _is_last(dim, x)
        and len(parts) == 2
        and is_call(parts[0], aten.neg.default)
        and _is_half(parts[0].args[0], x, index=1)
        and _is_half(parts[1], x, index=0)
    ):
        replace(node, insert_call(node, rotary, x, cos, sin))


def _is_last(dim: int, x: Value) -> bool:
    return dim in (-1, len(shape_of(x)) - 1)


def _is_half(node: Value, x: Value, index: int) -> bool:
    if not (is_call(node, aten.slice.Tensor) and len(node.args) == 4 and node.args[0] is x):
        return False
    (_, dim, start, _), half = node.args, shape_of(node)[-1]
    first = example_of(start) if isinstance(start, Node) else start or 0
    return _is_last(dim, x) and are_equal((2 * half, first), (shape_of(x)[-1], index * half))


def _share_key_heads(attention: Value) -> None:
    """Attention reads a key head for each query head of its group, so `repeat_kv` need not copy it."""
    k, v = map(_before_repeating_heads, attention.args[1:3])
    if k and v and are_equal(shape_of(k)[1], shape_of(v)[1]):
        attention.args = (attention.args[0], k, v, *attention.args[3:])


def _before_repeating_heads(repeated: Value) -> Value:
    """The `x` of `x.unsqueeze(2).expand(...).reshape(...)`, or None."""
    chain = [repeated]
    for targets in (RESHAPES, [aten.clone.default], [aten.expand.default], [aten.unsqueeze.default]):
        if not is_call(chain[-1], *targets):
            return None
        chain.append(chain[-1].args[0])
    *_, expanded, unsqueezed, x = chain
    if (unsqueezed.args[1], len(shape_of(x)), len(shape_of(expanded))) != (2, 4, 5):
        return None
    (batch, heads, *rest), copies = shape_of(x), shape_of(expanded)[2]
    expected = (batch, heads, copies, *rest), (batch, heads * copies, *rest)
    return x if are_equal((shape_of(expanded), shape_of(repeated)), expected) else None


def _absorb_padding(convolution: Value) -> None:
    """A convolution pads with zeros by itself."""
    padded, weight, bias, stride, padding, dilation, is_transposed, _, groups = convolution.args
    if is_transposed or not is_call(padded, aten.constant_pad_nd.default) or any(padded.args[2:]):
        return
    rank, (x, widths) = len(shape_of(convolution)) - 2, padded.args[:2]
    if len(widths) > 2 * rank or not all(type(each) is int and each >= 0 for each in (*widths, *padding)):
        return
    widths, own = [*widths, *[0] * (2 * rank - len(widths))], list(padding) * (rank // len(padding))
    before, after = ([a + b for a, b in zip(widths[side::2][::-1], own, strict=True)] for side in (0, 1))
    arguments = x, weight, bias, stride, before, after, dilation, groups
    replace(convolution, insert_call(convolution, padded_convolution, *arguments))


def _update_in_place(copy: Value) -> None:
    """Functionalisation writes a cache as a whole copy with a few new rows, which is then copied back."""
    cache, updated = copy.args[:2]
    if not (is_call(updated, *_IN_PLACE) and updated.args[0] is cache and cache.op == "placeholder"):
        return
    accumulates = updated.target is aten.index_put.default and any(updated.args[3:])
    is_read_again = set(cache.users) != {copy, updated} or cache in tree_leaves(updated.args[1:])
    # Torch may have to run the whole graph again, so the old values must not matter.
    if not (accumulates or is_read_again or updated in pinned_nodes(copy.graph)):
        updated.target = _IN_PLACE[updated.target]
        copy.replace_all_uses_with(updated)
        copy.graph.erase_node(copy)


_PATTERNS: dict[Any, Callable[[Value], None]] = {
    aten.add.Tensor: _fuse_rotary,
    aten.bmm.default: fuse_attention,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _share_key_heads,
    aten.convolution.default: _absorb_padding,
    aten.copy_.default: _update_in_place,
}
