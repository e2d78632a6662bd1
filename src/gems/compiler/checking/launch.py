"""The state of one checked launch, and the error that explains its fault.

routine.py describes the shadows, cells and stamps.
"""

import math
import threading
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...runtime.errors import KernelBoundsError, KernelCheckError, KernelRaceError
from ..pipeline import Binary
from . import UNDEFINED_LANES
from .routine import ACCESSES, STAMP_STEP, Extent, State

Grid = tuple[int, int, int]

_LAST_STAMP = (1 << 31) - 1
# 256 MiB. A larger shadow is freed as soon as a launch needs less.
_CELLS_WORTH_KEEPING = 1 << 26
_EVERYWHERE = (0, (1 << 63) - 1)


def program_ids(number: int, grid: Grid) -> Grid:
    return number % grid[0], number // grid[0] % grid[1], number // (grid[0] * grid[1])


class _Shadows(threading.local):
    """Cells are never cleared between launches: stamps keep rising, which makes old ones stale."""

    def __init__(self) -> None:
        self.cells, self.address, self.stamp = np.zeros(0, np.int32), 0, STAMP_STEP

    def claim(self, cells: int, programs: int) -> tuple[int, int]:
        """The address of that many cells, and the first of the stamps for that many programs."""
        stamps = programs * STAMP_STEP
        if STAMP_STEP + stamps > _LAST_STAMP:
            raise ValueError(f"checked mode cannot tell {programs} programs apart")
        is_oversized = len(self.cells) > max(cells, _CELLS_WORTH_KEEPING)
        if cells > len(self.cells) or is_oversized or self.stamp + stamps > _LAST_STAMP:
            self.cells, self.stamp = np.zeros(cells, np.int32), STAMP_STEP
            self.address = self.cells.ctypes.data
        self.stamp += stamps
        return self.address, self.stamp - stamps


_shadows = _Shadows()


class CheckedLaunch:
    def __init__(self, binary: Binary, grid: Grid, arguments: Sequence[Any], owners: Sequence[Any]) -> None:
        self.binary, self.grid, self.arguments = binary, grid, arguments
        self.pointers = {pointer["position"]: pointer for pointer in binary.checked_pointers or ()}
        self.spans = {k: _span(owners[k]) for k in self.pointers}
        # Memory that nothing writes to cannot race, and needs no shadow.
        shifts = {self.spans[k]: 3 for k in binary.written if self.spans[k] != _EVERYWHERE}
        for k, pointer in self.pointers.items():
            if (span := self.spans[k]) in shifts:
                shifts[span] = min(shifts[span], pointer["narrowest"].bit_length() - 1)
        first_cells, cells = {}, 0
        for (start, end), shift in shifts.items():
            first_cells[start, end], cells = cells, cells + (end - start >> shift) + 1
        shadows, stamp = _shadows.claim(cells, math.prod(grid))

        self.state = array("q", bytes(8 * (len(State) + len(Extent) * len(arguments))))
        self.state[State.FIRST_STAMP], self.state[State.STAMP] = stamp, stamp - STAMP_STEP
        for k, span in self.spans.items():
            shadow = (shadows + 4 * first_cells[span], shifts[span]) if span in shifts else (0, 0)
            at = len(State) + len(Extent) * k
            self.state[at : at + len(Extent)] = array("q", (*span, *shadow, self.pointers[k]["next"]))
        self.address = self.state.buffer_info()[0]

    def error(self, access: str, program: int) -> KernelCheckError | None:
        """For a fault in `access`, which is "file:line: kind". None when no check has failed."""
        where = f"program {program_ids(program, self.grid)} of {self.binary.name}"
        position, address, size, cell = self.state[State.ARGUMENT : len(State)]
        if UNDEFINED_LANES in access:
            return KernelCheckError(f"{access} (in {where})")
        if not size:
            return None
        candidates = [position]
        while (position := self.pointers[position]["next"]) >= 0:
            candidates.append(position)
        position = min(candidates, key=lambda k: max(self.spans[k][0] - address, address - self.spans[k][1]))
        (start, end), pointer = self.spans[position], self.pointers[position]

        def offset(place: int) -> int:
            return int((place - self.arguments[position]) // pointer["size"])

        if not cell and start <= address < end:
            address = end  # A run of elements that starts inside the storage, and leaves it.
        what = f"{access} at offset {offset(address)} of `{pointer['name']}`, in {where},"
        if cell:
            other, kind = divmod(cell - self.state[State.FIRST_STAMP], STAMP_STEP)
            rival = f"the {ACCESSES[kind]} of program {program_ids(other, self.grid)}"
            if other == program:  # Its own repeated store has taken the cell over.
                rival = "the store of an earlier program"
            return KernelRaceError(f"{what} races with {rival}")
        holds = f"holds offsets {offset(start)} to {offset(end) - 1}" if end > start else "is empty"
        return KernelBoundsError(f"{what} is outside its storage, which {holds}")


def _span(owner: Any) -> tuple[int, int]:
    tensor = getattr(owner, "base", owner)  # `triton.reinterpret` wraps its tensor.
    if not hasattr(tensor, "untyped_storage"):
        return _EVERYWHERE
    storage = tensor.untyped_storage()
    start = storage.data_ptr()
    return start, start + storage.nbytes()
