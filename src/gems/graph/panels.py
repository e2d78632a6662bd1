"""Packs a frozen matrix into panels: blocks of its columns, each of which is contiguous.

A tile of a product then reads its weights as one stream, and need not turn them round. The product becomes
a batch of narrow ones, so it takes no kernel of its own.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..backends.backend import Backend
from ..backends.tiles import look_up
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import name_of
from ..ops.blas.matmul import matmul
from ..plan.builder import empty
from ..templates.copying import reshape
from .nodes import are_equal, example_of, hint_of, insert_call, is_call, is_tensor, replace, shape_of
from .planners import only_folded, planned_by

aten = torch.ops.aten


@planned_by(only_folded)
def in_panels(weight: Tensor, width: int, outputs_dim: int) -> Tensor:
    """(panels, inputs, width), of a product's right matrix or of filters with one tap."""
    return weight.movedim(outputs_dim, 0).flatten(1).unflatten(0, (-1, width)).mT.contiguous()


def _plan(x: Array, panels: Array, bias: Array | None) -> Array:
    """The features of `x` are its second dimension, and lie innermost in the result."""
    (count, inputs, width), x = panels.shape, x.movedim(1, -1)
    require(x.dtype == panels.dtype == (bias or x).dtype)
    out = empty((*x.shape[:-1], count * width), x.dtype)
    rows = out.select(-1).numel
    by_panel = out.view(rows, count, width).transpose(0, 1)
    matmul(by_panel, reshape(x, rows, inputs), panels, bias and bias.unflatten(0, (count, 1, width)))
    return out.movedim(-1, 1)


def _standing_for(op: Any) -> Callable[..., Tensor]:
    @planned_by(_plan)
    def product(x: Tensor, panels: Tensor, bias: Tensor | None) -> Tensor:
        return torch.nn.functional.linear(x.movedim(1, -1), panels.mT.flatten(0, 1), bias).movedim(-1, 1)

    product.__name__ = op.__name__  # As which `gems.record()` counts it.
    return product


_PRODUCTS = {op: _standing_for(op) for op in (aten.mm.default, aten.addmm.default, aten.convolution.default)}


def _operands(node: Any) -> tuple[Any, ...] | None:
    """The input, the weight and the bias, if the node is a plain product."""
    if is_call(node, aten.convolution.default):
        x, filters, bias, stride, padding, _, is_transposed, _, groups = node.args
        is_point = {*stride, groups} == {1} and are_equal(shape_of(x)[2:], shape_of(node)[2:])
        return (x, filters, bias) if is_point and not (any(padding) or is_transposed) else None
    if node.kwargs:
        return None
    *bias, x, weight = node.args
    return x, weight, *(bias or [None])


def pack_into_panels(graph: Graph, frozen: set[Node], backend: Backend) -> None:
    for node in [each for each in graph.nodes if is_call(each, *_PRODUCTS)]:
        if not (operands := _operands(node)) or node in frozen:
            continue
        (x, weight, bias), result = operands, example_of(node)
        if weight not in frozen or not isinstance(outputs := result.shape[1], int) or not outputs:
            continue
        if is_tensor(bias) and shape_of(bias) != (outputs,):
            continue
        rows, depth = hint_of(result.numel()) // outputs, hint_of(shape_of(x)[1])
        width = look_up(backend, "panels", {"m": rows, "k": depth, "dtype": name_of(result.dtype)})["columns"]
        if width and outputs % width == 0:
            outputs_dim = 0 if node.target is aten.convolution.default else 1
            panels = insert_call(node, in_panels, weight, width, outputs_dim)
            replace(node, insert_call(node, _PRODUCTS[node.target], x, panels, bias))
