"""A plan as the native runner reads it: one block of 64-bit words, with no pointer into itself.

A run has numbered *slots*. Each holds an address or a number, and beside it the tensor that owns the
memory, if the run made that. Steps name their operands by slot.

An *outcome* is the address of the count that `gems.record()` keeps for an overload and a reason.
"""

import enum

from ...runtime.native import Struct, Trailing


class SettingCheck(Struct):
    function: int
    context: int  # The function's three arguments.
    first: int
    second: int
    mask: int  # The bits of its result that count.
    expected: int


class Frame(Struct):
    served: int  # The outcome if all goes well.
    slot_count: int
    setting_count: int
    settings: Trailing[SettingCheck]  # The steps follow them.


class Kind(enum.IntEnum):
    """Of a step. The last three each end a run."""

    READ_ADDRESS = enum.auto()
    READ_NUMBER = enum.auto()
    SET_NUMBER = enum.auto()
    CONVERT = enum.auto()
    CHECK_RANGE = enum.auto()
    CHECK_STORAGE_SIZE = enum.auto()
    CHECK_DISTINCT = enum.auto()
    CHECK_WRITABLE = enum.auto()
    CHECK_DISJOINT = enum.auto()
    CHECK_ALL_DISJOINT = enum.auto()
    ALLOCATE = enum.auto()
    RESIZE = enum.auto()
    LAUNCH = enum.auto()
    DRAW_SEED = enum.auto()
    BUMP_VERSION = enum.auto()
    FREE = enum.auto()
    VIEW = enum.auto()
    RETURN = enum.auto()
    DECLINE = enum.auto()
    RUN_IN_PYTHON = enum.auto()


class Step(Struct):
    kind: int
    size: int  # In bytes, up to the next step.


class Guard(Step):
    """Also a step that does nothing but decline."""

    declined: int  # The outcome if it fails.


class ArgumentStep(Guard):
    position: int
    item: int  # The index in a list, or NO_ITEM.


NO_ITEM = -1


class ReadAddress(ArgumentStep):
    """It fails on a tensor without memory, unless `declined` is null."""

    slot: int
    declined_for_checks: int  # The outcome if only torch may touch the storage.


class ReadNumber(ArgumentStep):
    """From a number, or from a CPU tensor's one element. The slot gets an integer or a double's bits."""

    slot: int


class SetNumber(Step):
    slot: int
    value: int


class Conversion(enum.IntEnum):
    INT_TO_FLOAT = enum.auto()
    FLOAT_TO_INT = enum.auto()
    INT_TO_BOOL = enum.auto()
    FLOAT_TO_BOOL = enum.auto()
    FLOAT_TO_FLOAT32 = enum.auto()


class Convert(Step):
    slot: int
    source: int
    conversion: int


class CheckRange(Guard):
    slot: int
    is_float: int  # Whether the slot and the bounds hold doubles.
    least: int
    greatest: int
    allows_non_finite: int


class CheckStorageSize(ArgumentStep):
    bytes: int


class CheckDistinct(ArgumentStep):
    other_position: int
    other_item: int


class CheckDisjoint(Guard):
    written: int
    written_bytes: int
    other: int
    other_bytes: int
    may_coincide: int


class Span(Struct):
    start: int  # Filled in by each run.
    slot: int
    bytes: int
    is_written: int


class CheckAllDisjoint(Guard):
    count: int
    spans: Trailing[Span]


class Allocate(Step):
    slot: int
    function: int  # The device's `empty_strided`.
    dtype: int
    options: int
    host_bytes: int  # Its size, or 0 on a GPU.
    rank: int
    layout: Trailing[int]  # The sizes, then the strides.


class Resize(ArgumentStep):
    slot: int
    span: int
    rank: int
    layout: Trailing[int]


class Patch(Struct):
    """A word of a launch's block that differs from run to run."""

    word: int
    slot: int
    offset: int  # Added to what the slot holds.


class Launch(Guard):
    """`declined` is for a failed assertion, if the kernel can report one."""

    function: int
    patch_count: int
    patches: Trailing[Patch]  # The block follows them.


class DrawSeed(ArgumentStep):
    """The argument is the generator. Its position is NO_ITEM for the default one."""

    slot: int


class Free(Step):
    slot: int


class View(Step):
    """Replaces a slot's tensor by a view of it."""

    slot: int
    offset: int
    rank: int
    layout: Trailing[int]


class Source(enum.IntEnum):
    SLOT = enum.auto()
    ARGUMENT = enum.auto()
    CONSTANT = enum.auto()


class Result(Struct):
    source: int
    tag: int  # Of its `IValue`.
    value: int  # A slot, an argument's position, or the payload.


class Return(Step):
    count: int
    results: Trailing[Result]
