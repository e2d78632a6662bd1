"""Finds the leading part of an axis beyond which a mask is false, or a block is zero."""

from typing import NamedTuple

from ..ir import Op, Value, producer
from ..opset import VIEWS, mask_of, operand_named
from .steps import operand_axis

REINDEXING = VIEWS | {"transpose"}
_KEEPING_ZERO = ("copy", "interleave", "extf", "truncf", "extsi", "sitofp", "fptosi")
_SIGNED_LESS_THAN = 2


class Extent(NamedTuple):
    """The indices `k` for which `start + k < limit`. Both are scalars; no start means 0."""

    start: Value | None
    limit: Value

    @property
    def scalars(self) -> set[Value]:
        return {self.start, self.limit} if self.start else {self.limit}


Extents = dict[int, Extent]  # By axis. An axis that is not in it counts in full.


class _Ramp(NamedTuple):
    """A block that is `start + arange` along one axis, and the same along the others."""

    axis: int
    start: Value | None


def true_extents(mask: Value | None) -> Extents:
    """Where a mask such as `start + arange < limit` can be true."""
    if mask is None or mask.op is None or not mask.shape:
        return {}
    op = mask.op
    if op.name in VIEWS:
        return _seen_through(op, true_extents(op.operands[0]))
    if op.name == "andi":
        return true_extents(op.operands[1]) | true_extents(op.operands[0])
    if op.name == "cmpi" and op.attributes["predicate"] == _SIGNED_LESS_THAN:
        limit = producer(op.operands[1], "splat")
        if limit and (ramp := _as_ramp(op.operands[0])):
            return {ramp.axis: Extent(ramp.start, limit.operands[0])}
    return {}


def nonzero_extents(value: Value) -> Extents:
    """Where a block can be other than zero, because it comes from a masked load that fills in zeros."""
    if op := producer(value, *_KEEPING_ZERO):
        return nonzero_extents(op.operands[0])
    if op := producer(value, *REINDEXING):
        return _seen_through(op, nonzero_extents(op.operands[0]))
    if load := producer(value, "load"):
        other = operand_named(load, "other")  # Without one, this compiler fills in zeros.
        return true_extents(mask_of(load)) if other is None or _is_zero(other) else {}
    return {}


def is_positive_zeros(value: Value) -> bool:
    constant = producer(value, "constant")
    return constant is not None and str(constant.attributes["value"]) in ("0", "0.0")


def _seen_through(view: Op, extents: Extents) -> Extents:
    """The extents of a view's operand, on the axes of its result."""
    sources = {axis: operand_axis(view, axis) for axis in range(len(view.result.shape))}
    return {
        axis: extents[source] for axis, source in sources.items() if source is not None and source in extents
    }


def _is_zero(value: Value) -> bool:
    if op := producer(value, *VIEWS):
        return _is_zero(op.operands[0])
    return bool((op := producer(value, "constant")) and op.attributes["value"] == 0)


def _as_ramp(value: Value) -> _Ramp | None:
    if op := producer(value, "make_range"):
        return _Ramp(0, None) if op.attributes["start"] == 0 else None
    if op := producer(value, "extsi"):
        return _as_ramp(op.operands[0])
    if (op := producer(value, *VIEWS)) and (inner := _as_ramp(op.operands[0])):
        axes = [axis for axis in range(len(value.shape)) if operand_axis(op, axis) == inner.axis]
        return _Ramp(axes[0], inner.start) if axes else None
    if op := producer(value, "addi"):
        for uniform, moving in (op.operands, op.operands[::-1]):
            if (splat := producer(uniform, "splat")) and (inner := _as_ramp(moving)) and inner.start is None:
                return _Ramp(inner.axis, splat.operands[0])
    return None
