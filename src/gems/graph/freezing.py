"""Rewrites that pay only if weights are constant. `constants` then folds the arithmetic that they add."""

import operator
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..backends.backend import Backend
from .constants import frozen_nodes
from .nodes import Value, example_of, insert_call, is_call, is_tensor, remove_dead_code, replace, shape_of
from .panels import pack_into_panels
from .planners import columns, only_folded, padded_convolution, planned_by

aten = torch.ops.aten

_CONVOLUTIONS = (aten.convolution.default, padded_convolution)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# A product of fewer rows only streams its weights, and gains nothing from being joined with others.
_FEWEST_ROWS = 4


def freeze(graph: Graph, static: frozenset[int], backend: Backend) -> None:
    for rewrite in (_fold_batch_norms, _join_products):
        rewrite(graph, frozen_nodes(graph, static))
        remove_dead_code(graph)
    if backend.is_cpu:
        pack_into_panels(graph, frozen_nodes(graph, static), backend)
        remove_dead_code(graph)
    _put_channels_last(graph, frozen_nodes(graph, static), backend)


def _is_frozen(frozen: set[Node], *values: Any) -> bool:
    return all(each is None or each in frozen for each in values)


def _is_plain_convolution(node: Any) -> bool:
    return is_call(node, *_CONVOLUTIONS) and not (node.target is aten.convolution.default and node.args[6])


def _scale(weight: Tensor | None, variance: Tensor, eps: float) -> Tensor:
    return (variance.double() + eps).rsqrt() * (1 if weight is None else weight)


@planned_by(only_folded)
def scaled_filters(filters: Tensor, weight: Tensor | None, variance: Tensor, eps: float) -> Tensor:
    return (filters * _scale(weight, variance, eps).view(-1, *[1] * (filters.ndim - 1))).to(filters.dtype)


@planned_by(only_folded)
def shifted_bias(
    own: Tensor | None, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor,
    eps: float, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    centred = (0 if own is None else own) - mean.double()
    return (centred * _scale(weight, variance, eps) + (0 if bias is None else bias)).to(dtype)


def _fold_batch_norms(graph: Graph, frozen: set[Node]) -> None:
    for norm in graph.find_nodes(
        op="call_function", target=aten._native_batch_norm_legit_no_training.default
    ):
        convolution, weight, bias, mean, variance, _, eps = norm.args
        if not (
            _is_plain_convolution(convolution)
            and len(convolution.users) == 1
            and _is_frozen(frozen, *convolution.args[1:3], weight, bias, mean, variance)
            and all(is_call(user, operator.getitem) and user.args[1] == 0 for user in norm.users)
        ):
            continue
        x, filters, own, *rest = convolution.args
        filters = insert_call(norm, scaled_filters, filters, weight, variance, eps)
        own = insert_call(
            norm, shifted_bias, own, weight, bias, mean, variance, eps, example_of(convolution).dtype
        )
        folded = insert_call(norm, convolution.target, x, filters, own, *rest)
        for user in list(norm.users):
            replace(user, folded)


@planned_by(only_folded)
def side_by_side(*matrices: Tensor) -> Tensor:
    """Each is (inputs, outputs), and stays contiguous along its inputs."""
    return torch.cat([each.T for each in matrices]).T


def _is_joinable(node: Value, frozen: set[Node]) -> bool:
    if not is_call(node, aten.mm.default, aten.addmm.default) or node.kwargs:
        return False
    *bias, x, weight = node.args
    if x in frozen or not all(each in frozen and is_tensor(each) for each in (weight, *bias)):
        return False
    rows = shape_of(x)[0]
    is_tall = not isinstance(rows, int) or rows >= _FEWEST_ROWS
    return is_tall and all(shape_of(each) == shape_of(weight)[1:] for each in bias)


def _join_products(graph: Graph, frozen: set[Node]) -> None:
    """Products of one input become one, as attention's three do.

    Two stay apart: those of a gated MLP gain more from the epilogue that joins their results.
    """
    groups: dict[Any, list[Value]] = defaultdict(list)
    for node in graph.nodes:
        if _is_joinable(node, frozen):
            groups[node.target, node.args[-2]].append(node)
    for products in (group for group in groups.values() if len(group) > 2):
        first = products[0]
        biases, inputs, weights = zip(*((x.args[:-2], *x.args[-2:]) for x in products), strict=True)
        biases = sum(biases, ())
        _move_constants_before(first, [*weights, *biases])
        weight = insert_call(first, side_by_side, *weights)
        bias = [insert_call(first, aten.cat.default, list(biases))] if biases else []
        joined, start = insert_call(first, first.target, *bias, inputs[0], weight), 0
        joined.meta["val"] = torch.cat([example_of(each) for each in products], 1)
        for each in products:
            replace(each, insert_call(first, columns, joined, start, shape_of(each)[1]))
            start += shape_of(each)[1]


def _move_constants_before(place: Node, nodes: list[Any]) -> None:
    for node in nodes:
        if node > place:
            _move_constants_before(place, node.all_input_nodes)
            place.prepend(node)


@planned_by(only_folded)
def packed_filters(filters: Tensor, is_on_cpu: bool) -> Tensor:
    """As the kernels read them: on a CPU with the outputs innermost, and elsewhere with the inputs."""
    taps = range(2, filters.ndim)
    order = (*taps, 1, 0) if is_on_cpu else (0, *taps, 1)
    return torch.empty_permuted(filters.shape, order, dtype=filters.dtype, device=filters.device).copy_(
        filters
    )


def _put_channels_last(graph: Graph, frozen: set[Node], backend: Backend) -> None:
    """The ops after a convolution follow its layout, so most of these conversions turn out to be no copy."""
    for node in filter(_is_plain_convolution, graph.nodes):
        (x, filters, *_), memory_format = node.args, _CHANNELS_LAST.get(example_of(node).ndim)
        if memory_format and filters in frozen:
            node.update_arg(0, insert_call(node, aten.clone.default, x, memory_format=memory_format))
            node.update_arg(1, insert_call(node, packed_filters, filters, backend.is_cpu))
