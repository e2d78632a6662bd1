"""Finds what models write out in several ops and one kernel does better. `fusion` could not see these."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..meta.dtypes import FLOATS
from .nodes import (
    base_of,
    example_of,
    insert_call,
    is_call,
    is_pure,
    pinned_nodes,
    remove_dead_code,
    replace,
    written_inputs,
)
from .planners import attention, padded_convolution, rotary

aten = torch.ops.aten

_RESHAPES = (aten.view.default, aten._unsafe_view.default)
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
        if node.op == "call_function" and is_pure(node) and is_private and _is_tensor(node):
            # The text of the arguments tells 1 from 1.0 and True, and names each node.
            earlier = first.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if earlier is not node:
                node.replace_all_uses_with(earlier)


def _shape(node: Any) -> tuple[Any, ...]:
    return tuple(example_of(node).shape)


def _equal(first: Any, second: Any) -> bool:
    """For all sizes that the graph serves."""
    return statically_known_true(sym_eq(first, second))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Node) and isinstance(example_of(value), torch.Tensor)


def _is_half(node: Any, x: Node, second: bool) -> bool:
    if not (is_call(node, aten.slice.Tensor) and len(node.args) == 4 and node.args[0] is x):
        return False
    (_, dim, start, _), size = node.args, _shape(x)[-1]
    is_last = dim in (-1, len(_shape(x)) - 1)
    return (
        is_last
        and isinstance(size, int)
        and _equal(2 * _shape(node)[-1], size)
        and (start or 0) == second * size // 2
    )


def _rotary(node: Node) -> None:
    """`x * cos + cat((-x2, x1), -1) * sin`, where x1 and x2 are the halves of x."""
    if node.kwargs or not all(is_call(each, aten.mul.Tensor) for each in node.args):
        return
    (x, cos), (joined, sin) = (each.args for each in node.args)  # type: ignore[union-attr]
    if not (is_call(joined, aten.cat.default) and len(joined.users) == 1 and len(joined.args) == 2):
        return
    parts, dim = joined.args
    if (
        all(_is_tensor(each) and _shape(each) for each in (x, cos, sin))
        and example_of(x).dtype in FLOATS
        and _equal(_shape(x), _shape(node))
        and (len(parts), dim % len(_shape(x))) == (2, len(_shape(x)) - 1)
        and is_call(parts[0], aten.neg.default)
        and _is_half(parts[0].args[0], x, second=True)
        and _is_half(parts[1], x, second=False)
    ):
        replace(node, insert_call(node, rotary, x, cos, sin))


def _before_copies(node: Any) -> Any:
    """Goes back through single uses that keep the values in their order: reshapes, copies and conversions."""
    while isinstance(node, Node) and len(node.users) == 1:
        is_same_size = is_call(node, aten.expand.default) and _equal(_shape(node), _shape(node.args[0]))
        is_cast = (
            is_call(node, aten._to_copy.default)
            and node.kwargs.keys() <= {"dtype"}
            and example_of(node).dtype in FLOATS
        )
        if not (is_same_size or is_cast or is_call(node, *_RESHAPES, aten.clone.default)):
            break
        node = node.args[0]
    return node


def _attention(node: Node) -> None:
    """`softmax(q @ keys * scale + mask) @ v`, where nothing else needs the scores or the weights."""
    softmax = _before_copies(node.args[0])
    if not (is_call(softmax, aten._softmax.default, aten._safe_softmax.default) and len(softmax.users) == 1):
        return
    shape, mask, scale = _shape(softmax), None, 1.0
    scores = _before_copies(softmax.args[0])
    if (
        is_call(scores, aten.add.Tensor)
        and not scores.kwargs
        and len(scores.users) == 1
        and _is_tensor(scores.args[1])
    ):
        if not _equal(_shape(scores), shape) or example_of(scores.args[1]).dtype not in FLOATS:
            return
        scores, mask = _before_copies(scores.args[0]), scores.args[1]
    if (
        is_call(scores, aten.mul.Tensor, aten.div.Tensor)
        and len(scores.users) == 1
        and type(scores.args[1]) in (int, float)
        and scores.args[1]
    ):
        scale = scores.args[1] if scores.target is aten.mul.Tensor else 1 / scores.args[1]
        scores = _before_copies(scores.args[0])
    if not (is_call(scores, aten.bmm.default) and len(scores.users) == 1 and len(shape) in (3, 4)):
        return
    if not (
        softmax.args[1] in (-1, len(shape) - 1)
        and all(_equal(_shape(each)[1:], shape[-2:]) for each in (scores, node.args[0]))
        and _equal(example_of(scores).numel(), example_of(softmax).numel())
        and example_of(scores).dtype == example_of(node).dtype
    ):
        return

    def size(of: Any, dim: int) -> Any:
        known = _shape(of)[dim]
        return known if isinstance(known, int) else _symbolic(node, known)

    heads = [size(softmax, dim) for dim in range(len(shape) - 2)]
    leading = [1, *heads][-2:]
    q, keys, v = (
        _by_head(node, each, [*leading, size(each, 1), size(each, 2)])
        for each in (*scores.args, node.args[1])
    )
    out = insert_call(
        node, attention, q, keys, v, mask, float(scale), softmax.target is aten._safe_softmax.default
    )
    out.meta["val"] = example_of(node).view(*([1, *shape[:-2]][-2:]), *_shape(node)[1:])
    for user in list(node.users):
        if is_call(user, *_RESHAPES) and _equal(_shape(user), _shape(out)):
            replace(user, out)
    replace(node, insert_call(node, aten.view.default, out, [size(node, dim) for dim in range(3)]))


def _symbolic(before: Node, size: torch.SymInt) -> Node:
    """A node for a size. Lowering takes its value from the formula, and never calls it."""
    node = insert_call(before, int)
    node.meta["val"] = size
    return node


def _by_head(before: Node, matrices: Any, shape: list[Any]) -> Node:
    """A batch of matrices as (batch, heads, rows, columns), if possible without the copy that `matmul` made."""
    sizes = tuple(example_of(each) if isinstance(each, Node) else each for each in shape)
    source = matrices.args[0] if is_call(matrices, *_RESHAPES) else matrices
    if _equal(_shape(source), sizes):
        return source.args[0] if is_call(source, aten.clone.default) else source
    viewed = insert_call(before, aten.view.default, matrices, shape)
    viewed.meta["val"] = example_of(matrices).reshape(sizes)
    return viewed


def _shared_heads(node: Node) -> None:
    """Attention reads a key head for each query head of its group, so `repeat_kv` need not copy it."""
    sources = []
    for repeated in node.args[1:3]:
        chain: list[Any] = [repeated]
        for targets in (_RESHAPES, (aten.clone.default,), (aten.expand.default,), (aten.unsqueeze.default,)):
            if not is_call(chain[-1], *targets):
                return
            chain.append(chain[-1].args[0])
        _, _, expanded, unsqueezed, source = chain
        if unsqueezed.args[1] != 2 or len(_shape(source)) != 4 or len(_shape(expanded)) != 5:
            return
        (batch, heads, *rest), copies = _shape(source), _shape(expanded)[2]
        if not _equal(
            (_shape(repeated), _shape(expanded)),
            ((batch, heads * copies, *rest), (batch, heads, copies, *rest)),
        ):
            return
        sources.append(source)
    if _equal(_shape(sources[0])[1], _shape(sources[1])[1]):
        node.args = (node.args[0], *sources, *node.args[3:])


def _padding(node: Node) -> None:
    """A convolution pads with zeros by itself."""
    x, weight, bias, stride, padding, dilation, is_transposed, _, groups = node.args
    if is_transposed or not is_call(x, aten.constant_pad_nd.default) or any(x.args[2:]):
        return
    rank, widths = len(_shape(node)) - 2, list(x.args[1])
    if len(widths) > 2 * rank or not all(type(each) is int and each >= 0 for each in (*widths, *padding)):
        return
    widths += [0] * (2 * rank - len(widths))
    own = list(padding) * (rank // len(padding))
    before, after = ([a + b for a, b in zip(widths[side::2][::-1], own, strict=True)] for side in (0, 1))
    replace(
        node,
        insert_call(
            node, padded_convolution, x.args[0], weight, bias, stride, before, after, dilation, groups
        ),
    )


def _update_in_place(node: Node) -> None:
    """Functionalisation writes a cache as a whole copy with a few new rows, which is then copied back."""
    cache, updated = node.args[:2]
    if not (is_call(updated, *_IN_PLACE) and updated.args[0] is cache and cache.op == "placeholder"):
        return
    accumulates = updated.target is aten.index_put.default and any(updated.args[3:])
    # Torch may have to run the whole graph again, so the old values must not matter.
    if set(cache.users) == {node, updated} and not accumulates and updated not in pinned_nodes(node.graph):
        updated.target = _IN_PLACE[updated.target]
        node.replace_all_uses_with(updated)
        node.graph.erase_node(node)


_PATTERNS: dict[Any, Callable[[Node], None]] = {
    aten.add.Tensor: _rotary,
    aten.bmm.default: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _shared_heads,
    aten.convolution.default: _padding,
    aten.copy_.default: _update_in_place,
}
