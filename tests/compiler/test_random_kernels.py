import operator

import pytest

from gems.compiler.analysis import demand
from gems.compiler.codegen import elementwise
from gems.compiler.optimisations import ALL, Optimisation
from gems.compiler.storage import Storage

from . import sources, targets
from .fuzz.trial import Trial, try_seed


@pytest.mark.parametrize("seed", range(200))
def test_agrees_with_numpy(seed, mode):
    trial, variants = Trial(seed), [*Optimisation, ALL]
    trial.check(sources.launch)
    if seed < 8 * len(variants):  # `python -m tests.compiler.fuzz --each-off` tries more.
        for optimisations in variants if mode == "full" else [variants[seed % len(variants)]]:
            trial.check_without(optimisations)


def ignore_reductions(patch):
    partial = demand._partial
    patch.setattr(
        demand, "_partial", lambda op, known: {0: None} if op.name == "reduce" else partial(op, known)
    )


@pytest.mark.parametrize(
    "plant",
    [
        lambda patch: patch.setitem(elementwise._PLAIN, "subi", operator.add),
        lambda patch: patch.setattr(Storage, "_may_be_overwritten", lambda self, load: False),
        ignore_reductions,
    ],
    ids=["wrong arithmetic", "load moved past a store", "control flow reads a skipped part of a product"],
)
def test_planted_bug_is_found(plant, monkeypatch):
    if why := targets.obstacle("sse2"):
        pytest.skip(why)
    plant(monkeypatch)
    with pytest.raises(AssertionError, match="seed"):
        for seed in range(200):
            try_seed(seed, targets.launcher("sse2"))  # Bypasses the cache of native code.
