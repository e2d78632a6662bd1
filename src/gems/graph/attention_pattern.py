"""Finds `softmax(q @ keys * scale + mask) @ v`, where nothing else needs the scores or the weights.

Tracing has turned each `@` into a `bmm` with reshapes and copies round it.
"""

from typing import Any, NamedTuple

import torch

from ..meta.dtypes import FLOATS
from .nodes import RESHAPES, Value, are_equal, example_of, insert_call, is_call, is_tensor, replace, shape_of
from .planners import attention

aten = torch.ops.aten


class _Scores(NamedTuple):
    product: Value
    scale: float
    mask: Value


def fuse_attention(second_product: Value) -> None:
    weights, v = second_product.args
    softmax = _before_copies(weights)
    if not _is_only_used_here(softmax, aten._softmax.default, aten._safe_softmax.default):
        return
    shape, scores = shape_of(softmax), _scores_of(softmax)
    if not (
        scores
        and len(shape) in (3, 4)
        and softmax.args[1] in (-1, len(shape) - 1)
        and all(are_equal(shape_of(each)[1:], shape[-2:]) for each in (scores.product, weights))
        and are_equal(example_of(scores.product).numel(), example_of(softmax).numel())
        and example_of(scores.product).dtype == example_of(second_product).dtype
    ):
        return

    batch_and_heads = (1, *shape[:-2])[-2:]
    q, keys, v = (_by_head(second_product, each, batch_and_heads) for each in (*scores.product.args, v))
    is_safe = softmax.target is aten._safe_softmax.default
    out = insert_call(second_product, attention, q, keys, v, scores.mask, scores.scale, is_safe)
    out.meta["val"] = example_of(second_product).unflatten(0, batch_and_heads)
    for user in list(second_product.users):
        if is_call(user, *RESHAPES) and are_equal(shape_of(user), shape_of(out)):
            replace(user, out)
    replace(second_product, _reshaped(second_product, out, shape_of(second_product)))


def _is_only_used_here(node: Value, *targets: Any) -> bool:
    return is_call(node, *targets) and len(node.users) == 1


def _before_copies(node: Value) -> Value:
    """Goes back through ops that keep the values in their order: reshapes, copies and conversions."""
    while True:
        if _is_only_used_here(node, aten.expand.default):
            keeps_values = are_equal(shape_of(node), shape_of(node.args[0]))
        elif _is_only_used_here(node, aten._to_copy.default):
            keeps_values = node.kwargs.keys() <= {"dtype"} and example_of(node).dtype in FLOATS
        else:
            keeps_values = _is_only_used_here(node, *RESHAPES, aten.clone.default)
        if not keeps_values:
            return node
        node = node.args[0]


def _scores_of(softmax: Value) -> _Scores | None:
    node, scale, mask = _before_copies(softmax.args[0]), 1.0, None
    if _is_only_used_here(node, aten.add.Tensor) and not node.kwargs and is_tensor(node.args[1]):
        if not are_equal(shape_of(node), shape_of(softmax)) or example_of(node.args[1]).dtype not in FLOATS:
            return None
        node, mask = _before_copies(node.args[0]), node.args[1]
    if _is_only_used_here(node, aten.mul.Tensor, aten.div.Tensor):
        if type(factor := node.args[1]) not in (int, float) or not factor:
            return None
        scale = float(factor) if node.target is aten.mul.Tensor else 1 / factor
        node = _before_copies(node.args[0])
    return _Scores(node, scale, mask) if _is_only_used_here(node, aten.bmm.default) else None


def _by_head(before: Value, matrices: Value, batch_and_heads: tuple[Any, ...]) -> Value:
    """A batch of matrices in four dimensions, if possible without the copy that `matmul` made."""
    shape = (*batch_and_heads, *shape_of(matrices)[1:])
    source = matrices.args[0] if is_call(matrices, *RESHAPES) else matrices
    if not are_equal(shape_of(source), shape):
        return _reshaped(before, matrices, shape)
    return source.args[0] if is_call(source, aten.clone.default) else source


def _reshaped(before: Value, x: Value, shape: tuple[Any, ...]) -> Value:
    sizes = [size if isinstance(size, int) else _size_node(before, size) for size in shape]
    node = insert_call(before, aten.view.default, x, sizes)
    node.meta["val"] = example_of(x).reshape(shape)
    return node


def _size_node(before: Value, size: torch.SymInt) -> Value:
    """Lowering takes a size's value from its formula, and never calls the node's target."""
    node = insert_call(before, int)
    node.meta["val"] = size
    return node
