"""Vector loads and stores, masked or not, contiguous or not."""

from ...runtime.target import Target
from .builder import Builder, Slot
from .registers import Reg, bits_of, interleaved, matched


class Memory:
    def __init__(self, code: Builder, target: Target) -> None:
        self.code, self.target = code, target
        # Masked-off lanes are pointed here, which takes the branches out of a masked gather.
        self.dummy = Slot.holding(code.integer(0)).address

    def spread(self, base: Reg, step: Reg, lanes: int) -> Reg:
        """A vector of pointers, `step` bytes apart."""
        return base.advanced(self.code.vector("i64", range(lanes)) * step)

    def load_strided(self, base: Reg, step: Reg, element: str, lanes: int) -> Reg:
        size = bits_of(element) // 8
        if step.constant == size:
            return base.load(element, lanes)
        if step.constant == 0 or not lanes:
            return base.load(element)
        if step.constant == -size:
            return base.advanced(-size * (lanes - 1)).load(element, lanes).shuffle(range(lanes)[::-1])
        if step.constant == 2 * size and lanes > 1:
            # Two loads that overlap by one element, so as not to read past the last lane.
            low, high = base.load(element, lanes), base.advanced(size * (lanes - 1)).load(element, lanes)
            return low.shuffle([2 * k + (2 * k >= lanes) for k in range(lanes)], high)
        result = self.code.poison(element, lanes)
        for lane in range(lanes):
            result = result.insert(base.advanced(step * lane).load(element), lane)
        return result

    def store_strided(self, base: Reg, step: Reg, value: Reg) -> None:
        if step.constant == value.bits // 8 or not value.lanes:
            base.store(value)
            return
        if self.masks_alternate_lanes(step, value):
            self.store_alternate(base, self.code.constant("i1", 1), value)
            return
        for lane in range(value.lanes):
            base.advanced(step * lane).store(value.extract(lane))

    def gather(self, pointers: Reg, mask: Reg, other: Reg) -> Reg:
        """Also the scalar load, when nothing has lanes."""
        safe = mask.select(pointers, self.dummy)
        if not safe.lanes:
            return mask.select(safe.load(other.element), other)
        everything = self.code.constant("i1", 1, safe.lanes)
        unused = self.code.poison(other.element, safe.lanes)
        loaded = self._masked("gather", unused, safe, [safe], [everything, unused])
        return mask.select(loaded, other)

    def scatter(self, pointers: Reg, mask: Reg, value: Reg) -> None:
        safe, value = matched(mask.select(pointers, self.dummy), value)
        for lane in range(max(safe.lanes, 1)):
            safe.extract(lane).store(value.extract(lane))

    def load_some(self, base: Reg, mask: Reg, other: Reg) -> Reg:
        """The lanes of `mask` from contiguous memory; `other` has the vector's type."""
        size, mask = other.bits // 8, mask.splat(other.lanes)
        if self.target.masks_accesses(size) and other.lanes > 1:
            return self._masked("load", other, base, [base], [mask, other])
        result = Slot(self.code, other.element, other.lanes)
        whole, partial = self.code.branch(mask.all())
        with self.code.within(whole):
            result.set(base.load(other.element, other.lanes))
        with self.code.within(partial):
            result.set(self.gather(self.spread(base, self.code.integer(size), other.lanes), mask, other))
        return result.get()

    def store_some(self, base: Reg, mask: Reg, value: Reg) -> None:
        size, mask = value.bits // 8, mask.splat(value.lanes)
        # A masked store is slow on AMD even when every lane is on.
        whole, partial = self.code.branch(mask.all())
        with self.code.within(whole):
            base.store(value)
        with self.code.within(partial):
            if self.target.masks_accesses(size) and value.lanes > 1:
                self._masked("store", value, base, [value, base], [mask])
            else:
                self.scatter(self.spread(base, self.code.integer(size), value.lanes), mask, value)

    def masks_alternate_lanes(self, step: Reg, data: Reg) -> bool:
        """Whether the step is two elements, which is a contiguous access with every other lane masked off."""
        return step.constant == data.bits // 4 and data.lanes > 1 and self.target.instruction_set == "avx512"

    def load_alternate(self, base: Reg, mask: Reg, other: Reg) -> Reg:
        zeros = self.code.constant(other.element, 0, 2 * other.lanes)
        both = self.load_some(base, self._with_gaps(mask, other.lanes), zeros)
        return mask.select(both.shuffle(range(0, both.lanes, 2)), other)

    def store_alternate(self, base: Reg, mask: Reg, value: Reg) -> None:
        both = interleaved([value, value])
        self._masked("store", both, base, [both, base], [self._with_gaps(mask, value.lanes)])

    def _with_gaps(self, mask: Reg, lanes: int) -> Reg:
        return interleaved([mask.splat(lanes), self.code.constant("i1", 0, lanes)])

    def _masked(self, kind: str, data: Reg, pointer: Reg, before: list[Reg], after: list[Reg]) -> Reg:
        # LLVM 22 upgrades this spelling, with the alignment as an operand, which older ones need.
        operands = [*before, self.code.constant("i32", data.bits // 8), *after]
        name = f"llvm.masked.{kind}.{data.mangled}.{pointer.mangled}"
        if kind == "store":
            return self.code.call(name, operands)
        return self.code.call(name, operands, data.element, data.lanes)
