"""Runs one workload at one shape under any choice of tiles: checks it, and times it."""

import itertools
import statistics
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

import gems

from ...backends import tiles, tuned
from ...backends.backend import Backend
from ...backends.tiles import Facts, Tiles
from ...dispatch.entry import forget_plans
from ...userfiles import UserError
from .. import timing
from ..inputs import Maker
from ..results import bytes_moved, mismatch, snapshot
from ..shapes import Shape
from .user_kernels import PrunedTilesWarning, autotuner_of, table_of, with_tiles
from .workloads import Workload

# The turns of each configuration in a race, and the length of one. Short turns let a drift hit all alike.
_ROUNDS, _SECONDS = 5, 0.008


@dataclass
class Lookup:
    """A question that the workload put to the tile tables."""

    table: str
    bucket: tuned.Bucket
    shipped: Tiles
    in_use: Tiles  # with the user's table applied


class Parameter(NamedTuple):
    lookup: int  # its place in `Rig.lookups`
    name: str


Configuration = dict[Parameter, int]  # An empty one leaves the launches as they are.


class Rig:
    def __init__(self, workload: Workload, shape: Shape, dtype: torch.dtype, backend: Backend) -> None:
        self.workload, self.shape, self.dtype, self.backend = workload, shape, dtype, backend
        self.device = torch.device(backend.device_type)
        self.lookups: list[Lookup] = []
        self._seeds = itertools.count(1)
        self._served: list[str] | None = None
        try:
            arguments = self._inputs(0)
            self.call = partial(workload.call, *arguments)
            with self._using({}, discovers=True), gems.record() as calls:
                output = self.call()
        except (RuntimeError, MemoryError) as error:
            raise UserError(f"the call fails before any tuning: {error}") from None
        if calls.fallbacks or not self.lookups:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in calls.fallbacks)
            raise UserError(f"nothing to tune: {reasons or 'the call launched no kernel with tiles'}")
        self._served = list(calls.handled)
        self._traffic, self._written = bytes_moved(arguments, output), bytes_moved(output)
        self._autotuner = workload.kernel and autotuner_of(workload.kernel)
        self._autotuned = getattr(self._autotuner, "best_config", None)

    def tiles_in_use(self) -> Configuration:
        """With those that `triton.autotune` chose, as far as the tuning table can hold them."""
        found: Configuration = {}
        for place, lookup in enumerate(self.lookups):
            in_use = lookup.in_use | self._autotuned_tiles(lookup)
            found |= {Parameter(place, name): value for name, value in in_use.items()}
        return found

    def can_store_autotuned_config(self) -> bool:
        """Not if it differs from the first config in more than halved or doubled tiles."""
        if not (self._autotuner and self._autotuned):
            return True
        chosen = {name: value for each in self.lookups for name, value in self._autotuned_tiles(each).items()}
        return bool(with_tiles(self._autotuner.configs[0], chosen).kwargs == self._autotuned.kwargs)

    def _autotuned_tiles(self, lookup: Lookup) -> Tiles:
        if not self._autotuned or lookup.table != table_of(self._autotuner):
            return {}
        return {
            name: value
            for name, value in self._autotuned.all_kwargs().items()
            if name in lookup.shipped and tuned.is_allowed(name, value, lookup.shipped[name])
        }

    def objection(self, configuration: Configuration) -> str | None:
        """Why a configuration must not be used. Inputs are new, so stale memory cannot pass for a result."""
        seed = next(self._seeds)
        arguments = self._inputs(seed)
        try:
            with self._using(configuration), gems.record() as calls, warnings.catch_warnings():
                warnings.simplefilter("ignore", gems.KernelWarning)
                warnings.simplefilter("error", PrunedTilesWarning)
                output = self.workload.call(*arguments)
        except Exception as error:
            return f"failed: {type(error).__name__}: {' '.join(str(error).split())[-120:]}"
        if calls.fallbacks:
            return min(calls.fallbacks)[1]
        output = snapshot(output)
        if not output:
            return "the call returned no tensor to check"
        has_own_reference = self.workload.is_op or self.workload.reference
        if not has_own_reference and any(tensor.isnan().any() for tensor in output):
            return "wrong: the output has NaN"
        with _adjusters([]):
            complaint = mismatch(output, self.workload.reference or self.workload.call, self._inputs(seed))
        return complaint and f"wrong: {complaint}"

    def race(self, *configurations: Configuration) -> list[float]:
        """Seconds for each, timed in turns: kernel time on a GPU, the whole call on a CPU."""
        rounds = [[self._sample(each) for each in configurations] for _ in range(_ROUNDS)]
        return [statistics.median(t.kernel or t.call for t in times) for times in zip(*rounds, strict=True)]

    def limit(self, configuration: Configuration) -> str:
        """What holds this configuration back, in a sentence."""
        times = self._sample(configuration)
        host, kernel = times.host, times.kernel
        if host is None or kernel is None:
            with self._using(configuration):
                host = timing.cpu_host_time(self.call, times.call)
            kernel = max(times.call - host, 1e-9)
        parts = f"the host takes {timing.format_seconds(host)} and the kernel {timing.format_seconds(kernel)}"
        if host >= kernel:
            return f"launch cost: {parts}"
        ceiling, least = timing.roofline(
            self.device, self.dtype, self._traffic, self.workload.flops(*self.shape)
        )
        share = f"{least / kernel:.0%} of the measured {'FLOP rate' if ceiling == 'flops' else 'bandwidth'}"
        if ceiling == "flops":
            return f"compute: {parts}, at {share}"
        if least / kernel >= 0.5:
            return f"memory: {parts}, at {share}"
        # A CPU's first touch of a large output's pages can cost more than the writing does.
        filling = timing.sample(
            lambda: torch.ones(self._written, dtype=torch.uint8, device=self.device), self.device, _SECONDS
        )
        if (fill := filling.kernel or filling.call) >= kernel / 2:
            return f"memory: {parts}, at {share}; filling a new output takes {timing.format_seconds(fill)}"
        return f"compute: {parts}, at only {share}"

    def _sample(self, configuration: Configuration) -> timing.Times:
        with self._using(configuration):
            self.call()
            return timing.sample(self.call, self.device, _SECONDS)

    def _inputs(self, seed: int) -> Any:
        return self.workload.inputs(Maker(self.dtype, self.device, seed), *self.shape)

    @contextmanager
    def _using(self, configuration: Configuration, discovers: bool = False) -> Iterator[None]:
        def adjust(backend: Backend, table: str, facts: Facts, shipped: Tiles) -> Tiles:
            in_use = tuned.adjust(backend, table, facts, shipped)
            lookup = Lookup(table, tuned.bucket_of(facts), dict(shipped), dict(in_use))
            if discovers and lookup not in self.lookups:
                self.lookups.append(lookup)
            changes = {
                name: value for (place, name), value in configuration.items() if self.lookups[place] == lookup
            }
            return in_use | changes if changes else in_use

        enabled = gems.use_gems(only=self._served, force=True) if self.workload.is_op else nullcontext()
        with _adjusters([adjust]), enabled:
            yield


@contextmanager
def _adjusters(replacements: list[Any]) -> Iterator[None]:
    before, tiles.adjusters[:] = list(tiles.adjusters), replacements
    forget_plans()
    try:
        yield
    finally:
        tiles.adjusters[:] = before
        forget_plans()
