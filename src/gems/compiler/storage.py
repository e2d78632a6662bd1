"""Decides which blocks are kept in memory, and which of them share a buffer.

A block is a formula, evaluated inside the loop of whichever statement needs it. It is stored only
when that would be wrong (a load that a later store may overwrite) or slow (a costly formula that
would be evaluated more than once).
"""

from collections import defaultdict
from enum import IntEnum

from .analysis.aliasing import Aliasing
from .analysis.cost import Costs
from .analysis.order import Order
from .ir import Layout, Op, Region, Value
from .opset import ELEMENTWISE, LAZY, LOOPS, Effect, does, inputs_of
from .optimisations import Optimisation

# In the units of analysis/cost.py. A division, or anything dearer, costs more than a store and a load.
_WORTH_STORING = 6


class Access(IntEnum):
    """Which of a block's elements a statement reads to make one of its own."""

    SAME_INDEX = 0
    OTHER_INDEX = 1
    REPEATED = 2


class Storage:
    def __init__(self, body: Region, aliasing: Aliasing, enabled: Optimisation) -> None:
        self.enabled = enabled
        self.order = Order(body)
        self.costs = Costs(body)
        self.aliasing = aliasing
        self.lazy: set[Op] = set()
        # Which statements read which values, directly or through lazy ops: by value, and by statement.
        self.readers: dict[Value, dict[Op, Access]] = defaultdict(dict)
        self.reads: dict[Op, dict[Value, Access]] = defaultdict(dict)
        self._homes: dict[Value, Value] = {}
        self._writes = [op for op in self.order.ops if does(op, Effect.WRITES | Effect.SYNCHRONISES)]

        for op in reversed(self.order.ops):
            self._place(op)
        for op in self.order.ops:
            self._share_buffers(op)

    def is_stored(self, value: Value) -> bool:
        return bool(value.shape) and value.op not in self.lazy

    def home(self, value: Value) -> Value:
        """Of the values that share a buffer with `value`, the one that stands for them all."""
        return self._homes.get(value, value)

    def last_use(self, value: Value) -> int:
        return max((self.order.horizon(value, reader) for reader in self.readers[value]), default=-1)

    def _place(self, op: Op) -> None:
        """Makes `op` lazy or a statement. All that use its results have been placed."""
        statements = {op: Access.SAME_INDEX}
        if op.name in LAZY and op.result.shape and not self._must_store(op):
            self.lazy.add(op)
            statements = {}
            for result in op.results:
                for statement, access in self.readers[result].items():
                    statements[statement] = max(access, statements.get(statement, access))
        for operand in inputs_of(op):
            for statement, outer in statements.items():
                access = max(outer, _access(op), self.readers[operand].get(statement, outer))
                self.readers[operand][statement] = self.reads[statement][operand] = access

    def _must_store(self, op: Op) -> bool:
        if op.name == "load" and (op.attributes.get("isVolatile") or self._may_be_overwritten(op)):
            return True
        if Optimisation.LAZY_BLOCKS not in self.enabled:
            return len(op.results) == 1
        block, readers = op.result, self.readers[op.result]
        if len(op.results) > 1 or block.element.pointee or op.name in ("broadcast", "expand_dims"):
            return False
        is_evaluated_again = len(readers) > 1 or any(
            access is Access.REPEATED or any(o.name in LOOPS for o in self.order.crossed(block, reader))
            for reader, access in readers.items()
        )
        # A narrow row that is broadcast over a tile would otherwise be widened again for each of its rows.
        if op.name == "extf" and Access.REPEATED in readers.values():
            return True
        return is_evaluated_again and self.costs.from_sources[block] >= _WORTH_STORING

    def _may_be_overwritten(self, load: Op) -> bool:
        first, last = self.order.position[load], self.last_use(load.result)
        return any(
            first < self.order.position[write] <= last and self.aliasing.may_conflict(load, write)
            for write in self._writes
        )

    def _share_buffers(self, op: Op) -> None:
        """Updates a block in place where nothing needs its old value: accumulators above all."""
        if op.name == "for":
            initials, arguments = op.operands[3:], op.regions[0].arguments[1:]
            for initial, argument, result in zip(initials, arguments, op.results, strict=True):
                if initials.count(initial) == 1:
                    self._overwrite(op, result, [initial])
                self._homes[argument] = self.home(result)
        elif op.name == "while":
            self._homes.update(zip(op.regions[1].arguments, op.results, strict=True))
        elif op.name == "dot" and op.operands[2] not in op.operands[:2]:
            self._overwrite(op, op.result, [op.operands[2]])
        elif op.name == "copy" and Layout.of(op.result) == Layout():
            aligned = [value for value, access in self.reads[op].items() if access is Access.SAME_INDEX]
            self._overwrite(op, op.result, [value for value in aligned if value.op is None])

    def _overwrite(self, op: Op, new: Value, candidates: list[Value]) -> None:
        if Optimisation.IN_PLACE_UPDATES not in self.enabled:
            return
        for old in candidates:
            if (
                self.is_stored(old)
                and (old.element, old.shape) == (new.element, new.shape)
                and self.order.region_of[old] is self.order.region_of[op]
                and self.last_use(old) == self.order.position[op]
            ):
                self._homes[new] = self.home(old)
                return


def _access(op: Op) -> Access:
    if op.name == "broadcast":
        return Access.REPEATED
    is_aligned = op.name in ELEMENTWISE or op.name in ("load", "store", "copy", "reduce", "assert")
    return Access.SAME_INDEX if is_aligned else Access.OTHER_INDEX
