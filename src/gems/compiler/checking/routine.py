"""The native routine that checks addresses against a storage's bounds and its shadow.

    i32 gems_check(ptr state, i64 argument, i32 access, ptr addresses, i64 count, i64 bytes)

A shadow has one 32-bit cell for each element: the stamp of the first program that touched it,
with the kind of that access in its two low bits. Programs run one after another, under rising
stamps, so a cell between the launch's first stamp and the current one belongs to another program.
"""

from enum import IntEnum

from ..codegen.builder import Builder, Slot
from ..codegen.registers import Reg

SYMBOL = "gems_check"
ACCESSES = ("volatile load", "load", "atomic", "store")
STAMP_STEP = len(ACCESSES)
MASKED_OFF = -(1 << 63)  # In place of an address.

_VOLATILE, _STORE = ACCESSES.index("volatile load"), ACCESSES.index("store")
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
        self.first_stamp = word(self.state, State.FIRST_STAMP).load("i64").resize("i32")
        self.stamp = word(self.state, State.STAMP).load("i64").resize("i32")
        self.may_race = word(self.state, State.IS_SYNCHRONISED).load("i64").equals(0)

    def module(self) -> str:
        code = self.code
        with code.counting(0, self.count) as lane:
            address = self.addresses.advanced(lane * 8).load("i64")
            with code.only_if(~address.equals(MASKED_OFF)):
                self.visit_shadow(self.extent_holding(address), address)
        code.line("ret i32 0")
        parameters = (self.state, self.argument, self.access, self.addresses, self.count, self.bytes)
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

    def visit_shadow(self, extent: Reg, address: Reg) -> None:
        code, shadow = self.code, word(extent, Extent.SHADOW).load("i64")
        with code.only_if(~shadow.equals(0) & ~self.access.equals(_VOLATILE)):
            start, shift = word(extent, Extent.START).load("i64"), word(extent, Extent.SHIFT).load("i64")
            cursor = Slot.holding((address - start) >> shift)
            stop = cursor.get() + (self.bytes >> shift)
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
                            self.fail(start + (index << shift), cells.resize("i64"))
                    place.store(updated)
                    cursor.set(index + max(lanes, 1))

    def judge(self, cells: Reg) -> tuple[Reg, Reg]:
        """Which cells this access races with, and what they hold afterwards."""
        is_store, is_touched = self.access.equals(_STORE), cells >= self.first_stamp
        was_stored = (cells & (STAMP_STEP - 1)).equals(_STORE)
        races = is_touched & (cells < self.stamp) & (was_stored | is_store) & self.may_race
        return races, (is_touched & ~is_store).select(cells, self.stamp + self.access)
