"""Fuses neighbouring statements over blocks of one shape into loop nests.

Fusion is greedy, in program order. A statement joins the nest before it unless it needs a finished result of
that nest, such as a reduction's, or fusing would reorder accesses that may overlap.
"""

import math
from dataclasses import dataclass, field

from .analysis.combiners import identity_of
from .ir import Op, Region, Shape, Value
from .opset import CONTROL_FLOW, LAZY, SPECULATABLE, inputs_of
from .optimisations import Optimisation
from .storage import Access, Storage


@dataclass(eq=False)
class Nest:
    """Statements that share one pass over the elements of `shape`."""

    shape: Shape
    statements: list[Op] = field(default_factory=list)


Step = Op | Nest


class Schedule:
    def __init__(self, body: Region, storage: Storage, enabled: Optimisation, lanes: int) -> None:
        self.storage, self.enabled, self.lanes = storage, enabled, lanes
        self.steps: dict[Region, list[Step]] = {}
        self._arrange(body)

    def evaluated_ops(self, statements: list[Op]) -> set[Op]:
        """These statements and the lazy ops behind them."""
        producers = {value.op for op in statements for value in self.storage.reads[op]}
        return {op for op in producers if op and op in self.storage.lazy}.union(statements)

    def lazy_ops_behind(self, value: Value) -> set[Op]:
        found: set[Op] = set()
        pending = [value]
        while pending:
            if (op := pending.pop().op) and op in self.storage.lazy and op not in found:
                found.add(op)
                pending += op.operands
        return found

    def needs_buffer(self, value: Value, nest: Nest) -> bool:
        """False for a block that only its own nest reads: it stays in registers."""
        return any(reader not in nest.statements for reader in self.storage.readers[value])

    def _arrange(self, region: Region) -> None:
        steps: list[Step] = []
        for op in region.ops:
            if op in self.storage.lazy:
                continue
            nest = steps[-1] if steps and isinstance(steps[-1], Nest) else None
            if shape := _loop_shape(op):
                if nest is None or nest.shape != shape or not self._may_join(nest, op):
                    steps.append(nest := Nest(shape))
                nest.statements.append(op)
            elif op.name in SPECULATABLE and Optimisation.SCALAR_HOISTING in self.enabled:
                steps.insert(_earliest_place(op, steps), op)
            else:
                steps.append(op)
            for inner in op.regions if op.name in CONTROL_FLOW else ():
                self._arrange(inner)
        self.steps[region] = steps

    def _may_join(self, nest: Nest, op: Op) -> bool:
        if Optimisation.LOOP_FUSION not in self.enabled:
            return False
        if _runs_alone(op) or any(_runs_alone(s) or s.name == "assert" for s in nest.statements):
            return False
        return not self._needs_finished_block(nest, op) and not self._reorders_memory(nest, op)

    def _needs_finished_block(self, nest: Nest, op: Op) -> bool:
        storage = self.storage
        reads_unfinished = any(
            value.op in nest.statements and (access is not Access.SAME_INDEX or value.op.name == "reduce")
            for value, access in storage.reads[op].items()
            if value.op
        )
        overwritten = {storage.home(result) for result in op.results}
        return reads_unfinished or any(
            storage.home(value) in overwritten and access is not Access.SAME_INDEX
            for statement in nest.statements
            for value, access in storage.reads[statement].items()
        )

    def _reorders_memory(self, nest: Nest, op: Op) -> bool:
        def accesses(statements: list[Op]) -> list[Op]:
            return [op for op in self.evaluated_ops(statements) if op.name in ("load", "store")]

        def may_be_swapped(earlier: Op, later: Op) -> bool:
            if earlier.name == later.name:  # A nest of one vector makes its stores in order.
                return later.name == "store" and not is_one_vector
            return True

        is_one_vector = math.prod(nest.shape) == max(nest.shape) <= self.lanes
        return any(
            may_be_swapped(earlier, later) and self.storage.aliasing.may_conflict(earlier, later)
            for later in accesses([op])
            for earlier in accesses(nest.statements)
        )


def _loop_shape(op: Op) -> Shape:
    """The shape that a fusable statement runs over; empty for any other op."""
    if op.name in ("store", "reduce", "assert", "copy"):
        return op.operands[0].shape
    return op.result.shape if op.name in LAZY else ()


def _runs_alone(op: Op) -> bool:
    # Without a neutral element a reduction starts from its first vector, so its loop cannot be split.
    return op.name == "reduce" and identity_of(op) is None


def _earliest_place(scalar: Op, steps: list[Step]) -> int:
    """Where to hoist a scalar op to.

    Left between two nests it would keep them from fusing. Hoisted, it also lets an earlier nest prefetch
    from an address that it is part of.
    """
    producers, place = {operand.op for operand in inputs_of(scalar)}, len(steps)
    for step in reversed(steps):
        is_passable = isinstance(step, Nest) or step.name in SPECULATABLE or step.name == "if"
        if not is_passable or producers.intersection(step.statements if isinstance(step, Nest) else [step]):
            break
        place -= 1
    return place
