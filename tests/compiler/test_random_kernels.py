import operator

import pytest

from gems.compiler.codegen import elementwise
from gems.compiler.storage import Storage

from . import targets
from .fuzz.trial import try_seed


@pytest.mark.parametrize("seed", range(200))
def test_agrees_with_numpy(seed):
    try_seed(seed)


@pytest.mark.parametrize(
    "plant",
    [
        lambda patch: patch.setitem(elementwise._PLAIN, "subi", operator.add),
        lambda patch: patch.setattr(Storage, "_may_be_overwritten", lambda self, load: False),
    ],
    ids=["wrong arithmetic", "load moved past a store"],
)
def test_planted_bug_is_found(plant, monkeypatch):
    if why := targets.obstacle("sse2"):
        pytest.skip(why)
    plant(monkeypatch)
    with pytest.raises(AssertionError, match="seed"):
        for seed in range(200):
            try_seed(seed, targets.launcher("sse2"))  # Bypasses the cache of native code.
