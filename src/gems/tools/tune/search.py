"""The search: one parameter at a time, in the order block sizes, stages, warps, grid.

This is coordinate descent. It needs few compiles, but misses a gain for which two parameters must change at
once.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ...backends import tuned
from ...backends.backend import Backend
from ...userfiles import UserError
from .rig import Configuration, Parameter, Rig

ORDER = ("block size", "stages", "warps", "grid")
LEAST_GAIN = 1.03  # Less is taken for noise.
MOST_PASSES, MOST_STAGES, LARGEST_BLOCK = 3, 8, 2**17


@dataclass(frozen=True)
class Trial:
    parameter: str
    old: int
    new: int
    rejection: str | None = None
    seconds: float | None = None
    gain: float | None = None  # over the best so far, timed beside it

    @property
    def is_kept(self) -> bool:
        return (self.gain or 0) >= LEAST_GAIN


def kind_of(name: str) -> str:
    if name in ("num_stages", "num_warps"):
        return name.removeprefix("num_")
    if name == "bytes" or name.endswith("_bytes"):
        return "memory limit"  # More is often faster, and the limit is there to forbid it.
    return (
        "grid"
        if name.islower() or any(word in name for word in ("GROUP", "SPLIT", "PROGRAM"))
        else "block size"
    )


def _alignment(backend: Backend) -> int:
    """A block that is a multiple of this stays one: a vector's lanes, or the least side of a GPU's `dot`."""
    if not backend.is_cpu:
        return 16
    from ...runtime.llvm import host_target

    return host_target().lanes


class Search:
    def __init__(self, rig: Rig, on_trial: Callable[[Trial], None]) -> None:
        self.rig, self.on_trial = rig, on_trial
        self.trials: list[Trial] = []
        ignored = ("stages", "warps") if rig.backend.is_cpu else ()
        found = {
            parameter: value
            for parameter, value in rig.tiles_in_use().items()
            if tuned.is_tunable(value) and kind_of(parameter.name) not in ("memory limit", *ignored)
        }
        if not found:
            raise UserError("nothing to tune: no launch has a block size such as BLOCK=128 as a keyword")
        self.in_use = dict(sorted(found.items(), key=lambda item: ORDER.index(kind_of(item[0].name))))

    def label(self, parameter: Parameter) -> str:
        lookups = self.rig.lookups
        return f"{lookups[parameter.lookup].table}.{parameter.name}" if lookups[1:] else parameter.name

    def poor_start(self) -> Configuration:
        """Every block as small as the vendor's alignment allows."""
        start = dict(self.in_use)
        for parameter in start:
            if kind_of(parameter.name) == "block size":
                start[parameter] = min(
                    self._values(parameter, start[parameter], upwards=False), default=start[parameter]
                )
        return start

    def start_with(self, values: Mapping[str, int]) -> Configuration:
        start = dict(self.in_use)
        for name, value in values.items():
            parameters = [
                each for each in start if name.lower() in (each.name.lower(), self.label(each).lower())
            ]
            if not parameters:
                raise UserError(
                    f"no parameter is named {name}; there are {', '.join(map(self.label, start))}"
                )
            for parameter in parameters:
                if not tuned.is_allowed(parameter.name, value, self._shipped(parameter)):
                    raise UserError(
                        f"{name} must be {self._shipped(parameter)} halved or doubled, not {value}"
                    )
                start[parameter] = value
        return start

    def climb(self, start: Configuration) -> Configuration:
        best, seen = start, [start]
        for _ in range(MOST_PASSES):
            before = best
            for parameter in start:
                for upwards in (True, False):
                    best = self._walk(best, parameter, upwards, seen)
            if best is before:
                break
        return best

    def _walk(
        self, best: Configuration, parameter: Parameter, upwards: bool, seen: list[Configuration]
    ) -> Configuration:
        """Goes on while it gains, and past one value that loses less than a tenth."""
        misses = 0
        for value in self._values(parameter, best[parameter], upwards):
            if (candidate := best | {parameter: value}) in seen:
                break
            seen.append(candidate)
            trial = self._try(best, candidate, parameter)
            if trial.is_kept:
                best, misses = candidate, 0
            elif (misses := misses + 1) == 2 or (trial.gain or 0) < 0.9:
                break
        return best

    def _try(self, best: Configuration, candidate: Configuration, parameter: Parameter) -> Trial:
        change = self.label(parameter), best[parameter], candidate[parameter]
        if rejection := self.rig.objection(candidate):
            trial = Trial(*change, rejection=rejection)
        else:
            old, new = self.rig.race(best, candidate)
            trial = Trial(*change, seconds=new, gain=old / new)
            if trial.is_kept:  # A gain must show twice, and the smaller counts.
                old, new = self.rig.race(best, candidate)
                trial = min(trial, Trial(*change, seconds=new, gain=old / new), key=lambda t: t.gain or 0)
        self.trials.append(trial)
        self.on_trial(trial)
        return trial

    def _values(self, parameter: Parameter, value: int, upwards: bool) -> Iterator[int]:
        """The values beyond this one that the vendor allows, nearest first."""
        kind, backend = kind_of(parameter.name), self.rig.backend
        if kind == "stages":
            yield from range(value + 1, MOST_STAGES + 1) if upwards else range(value - 1, 0, -1)
            return
        alignment = _alignment(backend)
        if kind != "block size" or self._shipped(parameter) % alignment:
            alignment = 1
        while upwards and (value := 2 * value) <= (backend.max_warps if kind == "warps" else LARGEST_BLOCK):
            yield value
        while not upwards and value % (2 * alignment) == 0:
            yield (value := value // 2)

    def _shipped(self, parameter: Parameter) -> int:
        return int(self.rig.lookups[parameter.lookup].shipped[parameter.name])
