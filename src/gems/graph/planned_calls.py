"""Finds the planner of a node, and gives it the arguments in the form that eager mode would."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from ..dispatch.arguments import NUMBERS
from ..dispatch.catalogue import operators_of
from ..dispatch.policy import Policy, is_seeded
from ..dispatch.registry import Operator
from ..fused.declare import operator_of
from ..interop.torch_internals import Overload, tree_leaves, type_of
from ..meta.array import Array, Buffer
from ..meta.declining import decline, require
from ..meta.dtypes import ALL, name_of
from ..meta.symbolic import SymInt, specialised
from ..plan.builder import empty
from ..plan.number import Number
from ..plan.values import Deferred
from ..templates.copying import clone
from .builder import GraphBuilder
from .nodes import example_of, written_by
from .planners import ATEN_PLANNERS
from .views import VIEWS

aten = torch.ops.aten

_ALLOCATIONS = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
# Constructors that have no planner, because torch makes them of an allocation and perhaps this op.
_FILLERS = {
    **dict.fromkeys(_ALLOCATIONS),
    **dict.fromkeys((aten.rand, aten.rand_like), aten.uniform_.default),
    **dict.fromkeys((aten.randn, aten.randn_like), aten.normal_.default),
}


def plan_call(
    builder: GraphBuilder, policy: Policy, node: Node, arguments: list[Any], named: dict[str, Any]
) -> Any:
    target, operands = node.target, tree_leaves((arguments, named))
    results = [each for each in tree_leaves(example_of(node)) if isinstance(each, torch.Tensor)]
    is_foreign = any(isinstance(each, Buffer | Deferred | torch.Tensor | complex) for each in operands)
    require(not is_foreign, "an operand that only torch takes")
    require(all(map(builder.suits_kernels, results)), "a result that only torch makes")
    if target in VIEWS:
        return VIEWS[target](*arguments, **named)

    if (packet := getattr(target, "overloadpacket", None)) in _FILLERS and not named.get("generator"):
        require(not named.get("pin_memory"), "pinned memory")
        shape, strides, dtype = builder.sizes.layout_of(results[0])
        out, filler = empty(shape, dtype, strides), _FILLERS[packet]
        return _plan_operator(builder, _operator_for(builder, policy, filler), [out], {}) if filler else out

    if planner := ATEN_PLANNERS.get(target) or getattr(target, "planner", None):
        _require_dtypes(operands, ALL)
        result = planner(*arguments, **named)
    else:
        result = _plan_operator(builder, _operator_for(builder, policy, target), arguments, named)

    def lasting(array: Array) -> Array:
        """A planner may return its operand, which cannot stand in for a copy if the graph overwrites it."""
        is_overwritten = array.buffer in builder.written or array.buffer in builder.bases
        return clone(array) if not array.buffer or (is_overwritten and not written_by(node)) else array

    return _map_arrays(lasting, result)


def _operator_for(builder: GraphBuilder, policy: Policy, target: Any) -> Operator:
    is_aten = isinstance(target, Overload) and target.namespace == "aten"
    found = operators_of(builder.backend).get(target.__name__) if is_aten else operator_of(target)
    if not found:
        decline("no kernel")
    require(policy.allows(found) or not is_seeded(target), "draws torch's random numbers")
    return policy.restricted(found)


def _plan_operator(builder: GraphBuilder, op: Operator, arguments: list[Any], named: dict[str, Any]) -> Any:
    given = op.defaults | dict(zip((each.name for each in op.arguments), arguments, strict=False)) | named
    values = []
    for argument in op.arguments:
        value = None if argument.name in op.unread else given[argument.name]
        value = list(value) if isinstance(value, list | tuple) else value  # FX has a list type of its own.
        if not op.module.startswith("gems."):  # A plug-in's planners are promised integers.
            value = specialised(value)
        if argument.name in op.dynamic and value is not op.defaults.get(argument.name):
            value = _as_numbers(value)
        else:
            require(not _is_number(value) or "Tensor" not in type_of(argument), "number for a tensor")
        values.append(value)
    _require_dtypes(tree_leaves(values), ALL | op.dtypes)
    builder.dtypes = ALL | op.dtypes
    try:
        return op.plan(values)
    finally:
        builder.dtypes = ALL


def _require_dtypes(operands: list[Any], dtypes: frozenset[torch.dtype]) -> None:
    for array in (each for each in operands if isinstance(each, Array)):
        require(array.dtype in dtypes, f"dtype {name_of(array.dtype)}")


def _map_arrays(function: Callable[[Array], Array], result: Any) -> Any:
    if isinstance(result, list | tuple):
        return [_map_arrays(function, each) for each in result]
    require(not isinstance(result, Number | Deferred), "a result that is a number")
    return function(result) if isinstance(result, Array) else result


def _is_number(value: Any) -> bool:
    return type(value) in NUMBERS or type(value) is SymInt


def _as_numbers(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_numbers, value))
    return Number(value, value.__class__) if _is_number(value) else value
