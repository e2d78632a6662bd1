"""The three ways to evaluate one vector of a row. rows.py chooses among them at run time."""

from collections.abc import Iterator
from typing import NamedTuple

from ..ir import Op, Value
from ..opset import VIEWS, mask_of
from ..optimisations import Optimisation
from .buffers import CACHE_LINE
from .builder import Slot
from .evaluate import Evaluator
from .indexing import LANES, Index, operand_index
from .linear import Linear, MaskRun, RowAnalysis
from .registers import Reg

# In bytes. It is one page, since the CPU's own prefetcher stops at the end of each.
_STREAM_LEAD = 4096
# The arguments of `llvm.prefetch`: for reading, with locality 2, as data.
_READ_DATA_INTO_L2 = (0, 2, 1)


def prefetch_line(address: Reg) -> None:
    hints = [address.code.constant("i32", value) for value in _READ_DATA_INTO_L2]
    address.code.call("llvm.prefetch.p0", [address, *hints])


class Conjunct(NamedTuple):
    """One term of a mask `a & b & ...`."""

    mask: Value
    at: Index
    run: MaskRun


class MaskedOp(NamedTuple):
    """An access, or a `select` on a load's mask, as it is evaluated at one index."""

    op: Op
    at: Index


def guard_of(op: Op) -> Value | None:
    """A `where` on a load's mask, as before a reduction, is treated like an access under that mask."""
    return op.operands[0] if op.name == "select" else mask_of(op)


def _is_read_once(load: Op) -> bool:
    """Whether its eviction policy is "evict_first", which Triton 3.6 prints as a number."""
    return "evict_first" in str(load.attributes.get("cachePolicy")) or load.attributes.get("evict") == 2


class VectorEvaluator(Evaluator):
    """Right for any vector: masks are computed and obeyed lane by lane."""

    def __init__(self, analysis: RowAnalysis, position: Reg, lanes: int) -> None:
        super().__init__(analysis.context)
        self.analysis, self.position, self.lanes = analysis, position, lanes

    def evaluate(self, value: Value, index: Index) -> Reg:
        if LANES not in index:
            return self.analysis.uniform.at(value, index)
        return super().evaluate(value, index)

    def conjuncts(self, mask: Value | None, index: Index) -> Iterator[Conjunct]:
        """The terms of the mask that the analysis can measure."""
        if mask is None:
            return
        index = self.normalised(mask, index)
        if run := self.analysis.mask_run(mask, index):
            yield Conjunct(mask, index, run)
        elif mask.op in self.context.storage.lazy and mask.op.name in VIEWS:
            yield from self.conjuncts(mask.op.operands[0], operand_index(mask.op, index))
        elif mask.op in self.context.storage.lazy and mask.op.name == "andi":
            for operand in mask.op.operands:
                yield from self.conjuncts(operand, index)

    def first_address(self, pointers: Linear) -> Reg:
        return pointers.base.advanced((self.position - self.analysis.start) * pointers.step)

    def even_pointers(self, access: Op, index: Index) -> Linear | None:
        return self.analysis.linear(access.operands[0], index)

    def spacing_condition(self, pointers: Linear) -> Reg | None:
        """The condition under which `pointers` describes this vector; None when it always does."""
        covered = self.code.constant("i1", 1)
        for extent in pointers.extents:
            covered &= extent >= self.position - self.analysis.start + self.lanes
        return covered if pointers.extents else None

    def load(self, op: Op, index: Index) -> Reg:
        mask, other = self.mask(op, index), self.other(op, index)
        if mask.constant == 0:
            return other
        if (pointers := self.even_pointers(op, index)) is None:
            return super().load(op, index)
        if (condition := self.spacing_condition(pointers)) is None:
            if _is_read_once(op) and Optimisation.PREFETCH in self.context.enabled:
                self.prefetch(op, index, _STREAM_LEAD)
            return self._load_evenly(pointers, mask, other)
        addresses, result = self.at(op.operands[0], index), Slot(self.code, other.element, self.lanes)
        even, uneven = self.code.branch(condition)
        with self.code.within(even):
            result.set(self._load_evenly(pointers, mask, other))
        with self.code.within(uneven):
            result.set(self.memory.gather(addresses, mask, other))
        return result.get()

    def store(self, op: Op, index: Index) -> None:
        mask = self.mask(op, index)
        if mask.constant == 0:
            return
        value = self.at(op.operands[1], index).splat(self.lanes)
        if (pointers := self.even_pointers(op, index)) is None:
            super().store(op, index)
        elif (condition := self.spacing_condition(pointers)) is None:
            self._store_evenly(pointers, mask, value)
        else:
            addresses = self.at(op.operands[0], index)
            even, uneven = self.code.branch(condition)
            with self.code.within(even):
                self._store_evenly(pointers, mask, value)
            with self.code.within(uneven):
                self.memory.scatter(addresses, mask, value)

    def prefetch(self, access: Op, index: Index, ahead: int) -> None:
        """The lines that lie `ahead` bytes after those of a contiguous access."""
        pointers, pointee = self.even_pointers(access, index), access.operands[0].element.pointee
        if pointers and pointee and pointers.step.constant == pointee.size:
            with self.code.within(self.section):
                for line in range(0, self.lanes * pointee.size, CACHE_LINE):
                    prefetch_line(self.first_address(pointers).advanced(ahead + line))

    def _load_evenly(self, pointers: Linear, mask: Reg, other: Reg) -> Reg:
        first = self.first_address(pointers)
        if mask.constant:
            return self.memory.load_strided(first, pointers.step, other.element, self.lanes)
        if pointers.step.constant == other.bits // 8:
            return self.memory.load_some(first, mask, other.splat(self.lanes))
        if self.memory.masks_alternate_lanes(pointers.step, other.splat(self.lanes)):
            return self.memory.load_alternate(first, mask, other.splat(self.lanes))
        if pointers.step.constant == 0:
            return mask.select(self.memory.gather(first, mask.any(), self.code.zero(other.element)), other)
        return self.memory.gather(self.memory.spread(first, pointers.step, self.lanes), mask, other)

    def _store_evenly(self, pointers: Linear, mask: Reg, value: Reg) -> None:
        first = self.first_address(pointers)
        if mask.constant:
            self.memory.store_strided(first, pointers.step, value)
        elif pointers.step.constant == value.bits // 8:
            self.memory.store_some(first, mask, value)
        elif self.memory.masks_alternate_lanes(pointers.step, value):
            self.memory.store_alternate(first, mask, value)
        else:
            self.memory.scatter(self.memory.spread(first, pointers.step, self.lanes), mask, value)


class UnmaskedEvaluator(VectorEvaluator):
    """Takes masks to be true and addresses to be even, and notes for how long that holds."""

    def __init__(self, analysis: RowAnalysis, position: Reg, lanes: int) -> None:
        super().__init__(analysis, position, lanes)
        self.extents: dict[Reg, None] = {}  # An ordered set.
        self.masked: list[MaskedOp] = []

    def mask(self, access: Op, index: Index) -> Reg:
        self._assume_true(access, index)
        return super().mask(access, index)

    def compute(self, op: Op, index: Index) -> list[Reg]:
        if op.name == "select" and op.operands[0] in self.context.load_masks:
            self._assume_true(op, index)
        return super().compute(op, index)

    def _assume_true(self, op: Op, index: Index) -> None:
        self.masked.append(MaskedOp(op, index))
        for term in self.conjuncts(guard_of(op), index):
            self.extents.update(dict.fromkeys(term.run.extents))
            self.known[term.mask, term.at] = self.code.constant("i1", 1)

    def spacing_condition(self, pointers: Linear) -> Reg | None:
        self.extents.update(dict.fromkeys(pointers.extents))
        return None


class MaskedOffEvaluator(VectorEvaluator):
    """For the end of a row, where the masks of `masked_off` are false: those accesses vanish."""

    def __init__(self, analysis: RowAnalysis, position: Reg, lanes: int, masked_off: list[MaskedOp]) -> None:
        super().__init__(analysis, position, lanes)
        for access, index in masked_off:
            if mask := guard_of(access):
                self.known[mask, self.normalised(mask, index)] = self.code.constant("i1", 0)

    def even_pointers(self, access: Op, index: Index) -> Linear | None:
        pointers = super().even_pointers(access, index)
        return None if pointers and pointers.extents else pointers
