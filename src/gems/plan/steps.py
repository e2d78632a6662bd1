"""A plan as data: the guards and the steps that serve every call of one signature.

A runner checks the settings, then the guards, and only then takes the steps. So a call that is declined
has changed nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..backends.launching import Executable
from ..meta.array import Array, Buffer
from .values import Argument, Deferred


@dataclass(frozen=True, eq=False)
class Setting:
    """One of torch's global settings. If it has changed, the call needs another plan."""

    read: Callable[[], Any]
    value: Any


@dataclass(frozen=True, eq=False)
class Guard:
    """What a signature does not tell. If it fails, the call is declined for `reason`."""

    reason: str


@dataclass(frozen=True, eq=False)
class InRange(Guard):
    """Infinities and NaN count as within a range of floats."""

    value: Deferred
    least: int | float
    greatest: int | float


@dataclass(frozen=True, eq=False)
class Holds(Guard):
    """A Python predicate on numbers."""

    predicate: Callable[..., Any]
    arguments: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class StorageSize(Guard):
    buffer: Buffer
    size: int  # In bytes.


@dataclass(frozen=True, eq=False)
class Distinct(Guard):
    """The two arguments are not the same tensor."""

    first: Buffer
    second: Buffer


@dataclass(frozen=True, eq=False)
class Writable(Guard):
    """No buffer is an inference tensor, unless inference mode is on."""

    buffers: Sequence[Buffer]


@dataclass(frozen=True, eq=False)
class HasMemory(Guard):
    """A tensor keeps its shape when its storage is freed, as FSDP's parameters do between uses."""

    buffers: Sequence[Buffer]


@dataclass(frozen=True, eq=False)
class Aligned(Guard):
    """Each starts at a multiple of 16 bytes. Only graphs need it: a single op's signature tells alignment."""

    buffers: Sequence[Buffer]


@dataclass(frozen=True, eq=False)
class Disjoint(Guard):
    """The memory of two arguments does not overlap."""

    written: Buffer
    other: Buffer
    may_coincide: bool  # They may also be exactly the same memory.


@dataclass(frozen=True, eq=False)
class AllDisjoint(Guard):
    """No written buffer overlaps any other. For so many buffers that sorting beats comparing each pair."""

    buffers: Sequence[Buffer]
    written: frozenset[Buffer]


@dataclass(frozen=True, eq=False)
class Allocate:
    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Alias:
    """In place of an allocation: a temporary lies in the caller's `out=`, so that no copy is needed."""

    buffer: Buffer
    target: Array


@dataclass(frozen=True, eq=False)
class Resize:
    """Gives an empty `out=` memory, and the layout that the plan has for it."""

    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Launch:
    name: str  # The kernel's.
    executable: Executable
    reads: Sequence[Buffer]  # All that it may read.
    writes: Sequence[Buffer]  # Where the compiler does not tell, all that it has the right to write.


@dataclass(frozen=True, eq=False)
class DrawSeed:
    """Fills an int64 temporary with torch's own kernel, which advances the generator."""

    buffer: Buffer
    generator: Argument | None


@dataclass(frozen=True, eq=False)
class BumpVersion:
    """Tells autograd that arguments were written, where torch leaves that to the kernel."""

    buffers: Sequence[Buffer]


@dataclass(frozen=True, eq=False)
class HostCall(Deferred):
    """Calls Python, with tensors for arrays. The step also stands for the value that the call returns."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class TorchCall:
    """Leaves one op of a graph to torch. `function` returns what each of `results` is to hold.

    A buffer without a layout holds any Python object, which no kernel sees.
    """

    function: Callable[..., Sequence[Any]]
    arguments: tuple[Any, ...]
    results: Sequence[Buffer]
    writes: Sequence[Buffer] = ()  # Among the arguments.


@dataclass(frozen=True, eq=False)
class Free:
    """A temporary has had its last use; or an argument in a list, which the plan then drops from it."""

    buffer: Buffer


Step = Allocate | Alias | Resize | Launch | DrawSeed | BumpVersion | HostCall | TorchCall | Free


@dataclass(frozen=True, eq=False)
class Plan:
    device: torch.device
    settings: Sequence[Setting]
    decline_reason: str | None = None  # If there is one, the plan only declines.
    layouts: dict[Buffer, Array] = field(default_factory=dict)  # Of the tensor that holds each buffer.
    addressed: Sequence[Buffer] = ()  # The arguments and tables whose addresses the steps need.
    guards: Sequence[Guard] = ()
    steps: Sequence[Step] = ()
    result: Any = None  # Arrays, deferred values and constants, in lists and tuples.
