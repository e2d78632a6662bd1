"""The native routine that checks addresses against a storage's bounds and its shadow.

    i32 gems_check(ptr state, i64 argument, i32 access, ptr addresses, i64 count, i64 bytes, ptr values)

A shadow has one 32-bit cell for each element: the stamp of the first program that touched it,
with the kind of that access in its two low bits. Programs run one after another, under rising
stamps, so a cell between the launch's first stamp and the current one belongs to another program.

A store that comes with its `values` is no race where it repeats another program's. The program may then read
that element, but not change it.
"""

from enum import IntEnum

from ..codegen.builder import Builder, Slot
from ..codegen.registers import Reg

SYMBOL = "gems_check"
ACCESSES = ("repeated store", "load", "atomic", "store")
UNTRACKED = -1  # In place of an access: it only has to be within bounds.
STAMP_STEP = len(ACCESSES)
MASKED_OFF = -(1 << 63)  # In place of an address.

_REPEATED_STORE, _LOAD, _, _STORE = range(len(ACCESSES))
# One AVX2 vector.
_CELLS_AT_ONCE = 8

# The 64-bit words of the state, which an `Extent` for each argument follows.
State = IntEnum("State", "FIRST_STAMP STAMP IS_SYNCHRONISED ARGUMENT ADDRESS BYTES CELL", start=0)
# SHIFT turns bytes into cells. NEXT is another argument that the pointer may come from, or -1.
Extent = IntEnum("Extent", "START END SHADOW SHIFT NEXT", start=0)


def word(record: Reg, field: int) -> Reg:
    return record.advanced(8 * field)


def llvm_ir() -> str:
    return _Routine().module()


class _Routine:
    def __init__(self) -> None:
        code = self.code = Builder()
        self.state, self.argument = Reg(code, "ptr", 0, "%state"), Reg(code, "i64", 0, "%argument")
        self.access, self.addresses = Reg(code, "i32", 0, "%access"), Reg(code, "ptr", 0, "%addresses")
        self.count, self.bytes = Reg(code, "i64", 0, "%count"), Reg(code, "i64", 0, "%bytes")
        self.values = Reg(code, "ptr", 0, "%values")
        self.first_stamp = word(self.state, State.FIRST_STAMP).load("i64").resize("i32")
        self.stamp = word(self.state, State.STAMP).load("i64").resize("i32")
        self.may_race = word(self.state, State.IS_SYNCHRONISED).load("i64").equals(0)

    def module(self) -> str:
        code = self.code
        with code.counting(0, self.count) as lane:
            address = self.addresses.advanced(lane * 8).load("i64")
            with code.only_if(~address.equals(MASKED_OFF)):
                self.visit_shadow(self.extent_holding(address), address, lane)
        code.line("ret i32 0")
        site = (self.state, self.argument, self.access)
        parameters = (*site, self.addresses, self.count, self.bytes, self.values)
        return code.module(f"define i32 @{SYMBOL}({', '.join(map(str, parameters))}) nounwind")

    def fail(self, address: Reg, cell: Reg) -> None:
        facts = {
            State.ARGUMENT: self.argument,
            State.ADDRESS: address,
            State.BYTES: self.bytes,
            State.CELL: cell,
        }
        for field, value in facts.items():
            word(self.state, field).store(value)
        self.code.return_(1)

    def extent_holding(self, address: Reg) -> Reg:
        code, candidate = self.code, Slot.holding(self.argument)
        with code.forever() as found:
            extent = word(self.state, len(State)).advanced(candidate.get() * (8 * len(Extent)))
            start, end = word(extent, Extent.START).load("i64"), word(extent, Extent.END).load("i64")
            code.leave_unless((address < start) | (address > end - self.bytes), found)
            candidate.set(word(extent, Extent.NEXT).load("i64"))
            with code.only_if(candidate.get() < 0):
                self.fail(address, code.integer(0))
        return extent

    def visit_shadow(self, extent: Reg, address: Reg, lane: Reg) -> None:
        code, shadow = self.code, word(extent, Extent.SHADOW).load("i64")
        with code.only_if(~shadow.equals(0) & ~self.access.equals(UNTRACKED)):
            start, shift = word(extent, Extent.START).load("i64"), word(extent, Extent.SHIFT).load("i64")
            first = (address - start) >> shift
            cursor, stop = Slot.holding(first), first + (self.bytes >> shift)
            # A vector that holds a race is left to the scalar loop, which finds the element.
            for lanes in (_CELLS_AT_ONCE, 0):
                with code.forever() as end:
                    index = cursor.get()
                    code.leave_unless(index + max(lanes, 1) <= stop, end)
                    place = shadow.cast("inttoptr", "ptr").advanced(index * 4)
                    cells = place.load("i32", lanes)
                    races, updated = self.judge(cells)
                    if lanes:
                        code.leave_unless(~races.any(), end)
                    else:
                        with code.only_if(races):
                            offset = (index - first) << shift
                            new = self.values.advanced(lane * self.bytes + offset)
                            self.fail_unless_repeated(cells, address + offset, new, code.integer(1) << shift)
                        updated = races.select(self.stamp + _REPEATED_STORE, updated)
                    place.store(updated)
                    cursor.set(index + max(lanes, 1))

    def judge(self, cells: Reg) -> tuple[Reg, Reg]:
        """Which cells this access races with, and what they hold afterwards."""
        is_store, is_touched = self.access.equals(_STORE), cells >= self.first_stamp
        meets_another = is_touched & (cells < self.stamp) & (_was_stored(cells) | is_store)
        changes_repeated = cells.equals(self.stamp + _REPEATED_STORE) & ~self.access.equals(_LOAD)
        races = (meets_another | changes_repeated) & self.may_race
        return races, (is_touched & ~is_store).select(cells, self.stamp + self.access)

    def fail_unless_repeated(self, cell: Reg, address: Reg, new: Reg, size: Reg) -> None:
        """`new` points to the `size` bytes that a store would write there."""
        code, old = self.code, address.cast("inttoptr", "ptr")
        with code.only_if(self.values.cast("ptrtoint", "i64").equals(0) | ~_was_stored(cell)):
            self.fail(address, cell.resize("i64"))
        with code.counting(0, size) as k:
            differs = ~old.advanced(k).load("i8").equals(new.advanced(k).load("i8"))
            with code.only_if(differs):
                self.fail(address, cell.resize("i64"))


def _was_stored(cells: Reg) -> Reg:
    kinds = cells & (STAMP_STEP - 1)
    return kinds.equals(_STORE) | kinds.equals(_REPEATED_STORE)
