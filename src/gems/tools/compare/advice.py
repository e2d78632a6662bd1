"""Chooses the `enable(...)` to advise. Ops' times only suggest one; whole runs decide."""

from .sides import OpTime, Side, Sides

# An op is named if that saves this share of its own time, and this share of all ops' time.
_OP_GAIN, _OVERALL_GAIN = 0.15, 0.005
# A side beats another if its run is faster by the margin in this share of all pairs of their runs.
_PAIRS_WON = 0.9
_MARGIN, _LEAST_SECONDS = 0.02, 0.005
# Fewer runs than this say little about the noise, so they need a wider margin.
_FEW_RUNS, _MARGIN_OF_FEW = 3, 0.15
_NOISY = 0.25  # From a side's fastest run to its slowest, as a share of its median.


def tailor(sides: Sides) -> Side | None:
    """Plain, but with the ops that win when forced, and without those that lose. None if there are none."""
    stock, plain, forced = sides.stock.ops, sides.plain.ops, sides.forced.ops or {}
    if not stock or not plain:
        return None
    least = _OVERALL_GAIN * sum(op.seconds for op in stock.values())

    def saves(new: OpTime, old: OpTime) -> bool:
        is_same_work = abs(new.calls - old.calls) <= old.calls / 20
        return is_same_work and old.seconds - new.seconds > max(_OP_GAIN * old.seconds, least)

    force, unused = [], []
    for name in sorted(stock.keys() & plain.keys()):
        if "." in name:  # Not one of aten's.
            continue
        # Where gems serves the same calls, the same kernels run, and a difference is noise.
        serves_more = name in forced and forced[name].served > plain[name].served
        if serves_more and saves(forced[name], plain[name]) and saves(forced[name], stock[name]):
            force.append(name)
        elif plain[name].served and saves(stock[name], plain[name]):
            unused.append(name)
    if not force and not unused:
        return None
    arguments = dict(sides.plain.arguments or {})
    if unused:
        arguments["unused"] = [*arguments.get("unused", ()), *unused]
    if force:
        arguments["force"] = force
    return Side("tailored", arguments)


def best(sides: Sides) -> Side:
    """A side that changes more must beat the best of those that change less."""
    chosen = sides.stock
    for side in sides.working()[1:]:
        if not side.is_idle and beats(side, chosen):
            chosen = side
    return chosen


def beats(side: Side, other: Side) -> bool:
    won = [_is_faster(ours, theirs, len(side.runs)) for ours in side.runs for theirs in other.runs]
    return sum(won) >= _PAIRS_WON * len(won)


def is_noisy(sides: Sides) -> bool:
    """Whether one side's runs differ so much that a worthwhile gain could hide among them."""
    return any(
        max(side.runs) - min(side.runs) > max(_NOISY * side.run, _LEAST_SECONDS) for side in sides.working()
    )


def may_beat(side: Side, other: Side) -> bool:
    """Whether its median is better, so that more runs might show a gain."""
    return not side.is_idle and _is_faster(side.run, other.run, _FEW_RUNS)


def _is_faster(ours: float, theirs: float, runs: int) -> bool:
    margin = _MARGIN_OF_FEW if runs < _FEW_RUNS else _MARGIN
    return theirs - ours > max(margin * theirs, _LEAST_SECONDS)
