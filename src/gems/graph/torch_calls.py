"""Leaves one node of a graph to torch. Its results are brought into the layouts that were traced."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from ..meta.array import Buffer
from ..plan.steps import TorchCall
from ..plan.values import buffers_in
from .builder import GraphBuilder
from .layouts import Layout, conformed
from .nodes import example_of


def leave_to_torch(
    builder: GraphBuilder, node: Node, arguments: list[Any], named: dict[str, Any], writes: list[Buffer]
) -> Any:
    """Returns an array for each result that kernels can read, and a bare buffer for any other."""
    example = example_of(node)
    is_list = isinstance(example, list | tuple) and all(isinstance(x, torch.Tensor | None) for x in example)
    examples = list(example) if is_list else [example]
    used = {user.args[1] if is_list and user.target is operator.getitem else 0 for user in node.users}
    layouts = [
        builder.sizes.layout_of(each) if index in used and builder.suits_kernels(each) else None
        for index, each in enumerate(examples)
    ]
    buffers, operands = [Buffer() for _ in examples], (arguments, list(named.values()))
    run = partial(_run, node.target, list(named), is_list)
    builder.steps.append(TorchCall(run, (*operands, layouts), buffers, writes))

    viewed = (builder.bases.get(each, {each} & builder.written) for each in buffers_in(operands))
    if bases := set[Buffer]().union(*viewed):
        builder.bases |= dict.fromkeys(buffers, bases)
    results = [
        builder.add_tensor(x, layout) if layout else x for x, layout in zip(buffers, layouts, strict=True)
    ]
    return results if is_list else results[0]


def _run(
    target: Any, names: Sequence[str], is_list: bool, arguments: Sequence[Any], named: Sequence[Any],
    layouts: Sequence[Any],
) -> list[Any]:  # fmt: skip
    result = target(*arguments, **dict(zip(names, named, strict=True)))
    pairs = zip(result if is_list else [result], layouts, strict=True)
    return [each if layout is None else conformed(each, Layout(*layout)) for each, layout in pairs]
