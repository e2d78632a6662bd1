"""Finds the regions of facts in which gems wins, with a regression tree for each family of ops.

A tree is grown to tell speed-ups apart, and pruned back to the splits that change what is served by enough.

The method is CART, from Breiman, Friedman, Olshen and Stone's "Classification and Regression Trees" (1984).
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ....backends.defaults import SIZE_FACTS, TEXT_FACTS
from ....meta.dtypes import name_of
from .calls import Sample

_LEAST_SPEEDUP = 1.02  # A tie is not worth compiling a kernel for.
_LOSS_WEIGHT = 2.5  # A loss counts this many times as much as the same gain.
_BAD_SPEEDUP, _BAD_COST = 0.87, 8.0  # Below that a user would notice, which many gains must make up for.
# The utility that a split must add to be kept: CART's cost-complexity pruning, against fitting noise.
_COST_OF_A_SPLIT = 1.0
_FEWEST_SAMPLES = 6  # In a leaf.
_MOST_DEPTH = 12
# A model's time lies in its long calls. One counts by the root of its time over this, up to a limit.
_SHORT_CALL_SECONDS, _MOST_WEIGHT = 3e-4, 5

_TEXTS = ("overload", "dtype", *TEXT_FACTS)
# Kernels lose most where one of these is too short for their tiles, so a rule stops at the least that it met.
_WIDTHS, _WIDE_ENOUGH = ("row_length", "axis_length", "m", "k", "n"), 64


class Range(NamedTuple):
    least: float = 0
    most: float = math.inf


@dataclass(frozen=True)
class Region:
    texts: Mapping[str, frozenset[str]]  # The values that each fact may have; "overload" and "dtype" too.
    ranges: Mapping[str, Range] = field(default_factory=dict)

    def halves(self, split: "_Split") -> tuple["Region", "Region"]:
        if isinstance(split.left, frozenset):
            values = self.texts[split.fact]
            sets = values & split.left, values - split.left
            left, right = (Region({**self.texts, split.fact: each}, self.ranges) for each in sets)
        else:
            least, most = self.ranges.get(split.fact, Range())
            spans = Range(least, split.left), Range(split.left + 1, most)
            left, right = (Region(self.texts, {**self.ranges, split.fact: each}) for each in spans)
        return left, right


class Win(NamedTuple):
    region: Region
    speedups: Sequence[float]  # Of the samples in it.


class Fit(NamedTuple):
    measured: Region
    wins: list[Win]


class _Split(NamedTuple):
    gain: float  # In the squared error.
    fact: str
    left: frozenset[str] | int  # The values of the left half, or its greatest.


def fit(samples: Sequence[Sample], families: Mapping[str, str]) -> dict[str, Fit]:
    """By family. `families` has that of each overload."""
    grouped = defaultdict(list)
    for sample in samples:
        grouped[families[sample.overload]].append(sample)
    return {family: _Tree(grouped[family]).fit() for family in sorted(grouped)}


class _Tree:
    def __init__(self, samples: Sequence[Sample]) -> None:
        rows: list[dict[str, Any]] = [vars(each.facts) | {"overload": each.overload} for each in samples]
        rows = [row | {"dtype": name_of(row["dtype"])} for row in rows]
        self.columns = {fact: np.array([row[fact] for row in rows]) for fact in (*_TEXTS, *SIZE_FACTS)}
        self.speedups = np.array([sample.speedup for sample in samples])
        gains = np.log(self.speedups / _LEAST_SPEEDUP)
        is_bad = self.speedups < _BAD_SPEEDUP
        # `targets` choose the splits, and `utilities` what is served. Both are clipped logarithms, since
        # how far a clear win or loss goes tells nothing more.
        self.targets = gains.clip(-0.4, 0.25) - 0.5 * is_bad
        self.utilities = np.where(gains > 0, gains.clip(max=0.5), _LOSS_WEIGHT * gains.clip(min=-1))
        seconds = np.array([sample.seconds for sample in samples])
        self.weights = np.sqrt(seconds / _SHORT_CALL_SECONDS).clip(1, _MOST_WEIGHT)
        self.utilities = self.weights * self.utilities - _BAD_COST * is_bad

    def fit(self) -> Fit:
        measured = Region({fact: frozenset(self.columns[fact].tolist()) for fact in _TEXTS})
        return Fit(measured, self._grow(measured, np.arange(len(self.speedups)), depth=0)[1])

    def _grow(self, region: Region, members: np.ndarray, depth: int) -> tuple[float, list[Win]]:
        """The best utility that these samples give, and the regions that are served for it."""
        utilities = self.utilities[members]
        best = float(utilities.sum()), [Win(self._as_met(region, members), self.speedups[members].tolist())]
        if best[0] <= 0 or len(members) < _FEWEST_SAMPLES:
            best = 0, []
        if depth == _MOST_DEPTH or (utilities > 0).all() or (utilities <= 0).all():
            return best
        if not (split := max(self._splits(members), key=lambda each: each.gain, default=None)):
            return best
        values = self.columns[split.fact][members]
        is_left = (
            np.isin(values, list(split.left)) if isinstance(split.left, frozenset) else values <= split.left
        )
        halves = zip(region.halves(split), (members[is_left], members[~is_left]), strict=True)
        (left, left_wins), (right, right_wins) = (self._grow(*half, depth + 1) for half in halves)
        utility = left + right - _COST_OF_A_SPLIT
        return (utility, left_wins + right_wins) if utility > best[0] else best

    def _as_met(self, region: Region, members: np.ndarray) -> Region:
        """Without the texts that no sample has, and the shapes that are narrower than all."""
        texts = {fact: frozenset(self.columns[fact][members].tolist()) for fact in _TEXTS}
        ranges = dict(region.ranges)
        for fact in _WIDTHS:
            least, most = ranges.get(fact, Range())
            narrowest = min(int(self.columns[fact][members].min()), _WIDE_ENOUGH)
            if narrowest > max(least, 1):
                ranges[fact] = Range(narrowest, most)
        return Region(texts, ranges)

    def _splits(self, members: np.ndarray) -> Iterator[_Split]:
        """The best for each fact. Texts are ranked by their mean; any that is absent goes with the worst."""
        targets, weights = self.targets[members], self.weights[members]
        for fact, column in self.columns.items():
            values, groups, counts = np.unique(column[members], return_inverse=True, return_counts=True)
            sums, masses = np.bincount(groups, weights * targets), np.bincount(groups, weights)
            order = np.argsort(-sums / masses, kind="stable") if fact in _TEXTS else np.arange(len(values))
            left_count, left_sum, left_mass = (each[order].cumsum()[:-1] for each in (counts, sums, masses))
            gains = left_sum**2 / left_mass + (sums.sum() - left_sum) ** 2 / (masses.sum() - left_mass)
            gains[np.minimum(left_count, len(members) - left_count) < _FEWEST_SAMPLES] = -np.inf
            if not np.isfinite(gains).any():
                continue
            last = int(gains.argmax())
            if fact in _TEXTS:
                yield _Split(gains[last], fact, frozenset(values[order[: last + 1]].tolist()))
            else:
                yield _Split(gains[last], fact, _between(int(values[last]), int(values[last + 1])))


def _between(left: int, right: int) -> int:
    """The geometric middle, with no more digits than it takes to be at least `left` and below `right`."""
    middle = max(math.isqrt(left * right), left)
    rounded = (round(middle, -digits) for digits in reversed(range(len(str(middle)))))
    return next((each for each in rounded if left <= each < right), left)
