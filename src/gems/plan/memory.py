"""A plan's use of memory: which arguments must not overlap, and when each temporary can be freed."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from ..meta.array import Array, Buffer
from .steps import (
    Alias,
    AllDisjoint,
    Allocate,
    BumpVersion,
    Disjoint,
    Free,
    Guard,
    HasMemory,
    HostCall,
    Launch,
    Step,
    TorchCall,
)
from .values import buffers_in

_MOST_PAIRS = 32  # Beyond that, sorting the addresses is faster than comparing each pair.


def buffers_of(step: Step) -> Iterable[Buffer]:
    match step:
        case Launch():
            return [*step.reads, *step.writes]
        case HostCall():
            return buffers_in(step.arguments)
        case TorchCall():
            return [*buffers_in(step.arguments), *step.results]
        case BumpVersion():
            return step.buffers
        case Alias():
            return [step.buffer, *buffers_in(step.target)]
    return [step.buffer]


def memory_guards(
    layouts: dict[Buffer, Array],
    addressed: Sequence[Buffer],
    written: Collection[Buffer],
    may_coincide: Collection[tuple[Buffer, Buffer]],
) -> Iterator[Guard]:
    """Guards that the arguments which kernels address have memory, and that no output overlaps another."""
    buffers = [each for each in addressed if each.is_argument and layouts[each].numel]
    outputs = [each for each in buffers if each in written]
    if buffers:
        yield HasMemory("freed storage", buffers)
    if len(outputs) * len(buffers) > _MOST_PAIRS:
        yield AllDisjoint("overlapping output", buffers, frozenset(outputs))
        return
    for out in outputs:
        for other in (each for each in buffers if each is not out):
            is_harmless = (out, other) in may_coincide and layouts[out].span_bytes == layouts[
                other
            ].span_bytes
            yield Disjoint("overlapping output", out, other, is_harmless)


def with_frees(steps: Sequence[Step], kept: Collection[Buffer], others: Iterable[Buffer] = ()) -> list[Step]:
    """Each temporary, and each of `others`, is freed after its last use, unless it is `kept`."""
    aliased = [step.target.buffer for step in steps if isinstance(step, Alias)]
    allocated = {step.buffer for step in steps if isinstance(step, Allocate)}
    unfreed = allocated.union(others).difference(kept, aliased)
    backwards: list[Step] = []
    for step in reversed(steps):
        for buffer in buffers_of(step):
            if buffer in unfreed:
                unfreed.remove(buffer)
                backwards.append(Free(buffer))
        backwards.append(step)
    return backwards[::-1]
