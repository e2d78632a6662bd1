"""What the compiler does only for speed. Tests switch each off, and expect the same results."""

from enum import Flag, auto


class Optimisation(Flag):
    # In passes/, under the same names.
    IDLE_RESHAPES = auto()
    DEAD_CODE = auto()
    CARRIED_OFFSETS = auto()
    ORIENTATION = auto()
    DOT_EXTENTS = auto()
    # In storage.py.
    LAZY_BLOCKS = auto()
    IN_PLACE_UPDATES = auto()
    # In schedule.py.
    LOOP_FUSION = auto()
    SCALAR_HOISTING = auto()
    # In codegen/.
    UNMASKED_LOOPS = auto()
    MASKED_OFF_TAILS = auto()
    PREFETCH = auto()
    PARTIAL_TOTALS = auto()
    IN_PLACE_OPERANDS = auto()
    UNCLEARED_TOTALS = auto()


ALL = ~Optimisation(0)
