"""The delta rule, sinks, latent attention and multimodal rotary: in checked mode, and with a GPU's tiles."""

import pytest
import torch

from gems.backends import tiles
from gems.backends.selection import known_backends, selected_backend
from gems.dispatch.entry import forget_plans
from gems.plan.builder import launcher_of

from ..support import DEVICE
from . import test_attention_sinks as sinks
from . import test_delta_rule as delta_rule
from . import test_latent_attention as latent
from . import test_multimodal_rotary as rotary

pytestmark = [pytest.mark.full, pytest.mark.skipif(DEVICE.type != "cpu", reason="for the CPU's compiler")]


@pytest.fixture(autouse=True)
def new_plans():
    forget_plans()
    yield
    forget_plans()


@pytest.mark.parametrize(
    "test, arguments",
    [
        (delta_rule.test_both_forms, [3]),
        (delta_rule.test_both_forms, [70]),
        (sinks.test_extreme_sinks_and_rows_that_see_no_key, []),
        (sinks.test_paged_decoding_counts_a_sink_once, [[1, 0, 2100]]),
        (latent.test_deepseeks_sizes_with_split_keys, []),
        (latent.test_several_tokens_attend_causally, []),
        (rotary.test_values_and_gradients, [14, 10, [2, 2, 1], True, torch.float32]),
    ],
)
def test_in_checked_mode(test, arguments, monkeypatch):
    kernels = {}
    monkeypatch.setenv("GEMS_CHECK", "1")
    monkeypatch.setattr(launcher_of(selected_backend()), "kernels", kernels)
    test(*arguments)
    assert kernels and all(kernel.is_checked for kernel in kernels.values())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_with_a_gpus_tiles(dtype, monkeypatch):
    """Those multiply half types as they are, and cut the state into several tiles."""

    def as_on_a_gpu(backend, table, facts, row):
        is_swapped = backend is not gpu and table.startswith(("delta_rule", "latent_attention"))
        return tiles.look_up(gpu, table, facts) if is_swapped else row

    gpu = known_backends()["amd"]
    monkeypatch.setattr(tiles, "adjusters", [as_on_a_gpu])
    for length in 2, 200:
        delta_rule.check(delta_rule.inputs(1, length, 2, 4, 128, 80, dtype), **delta_rule.EVERYTHING)
    latent.check(*latent.problem([40, 1100], 2, 20, (512, 64), dtype=dtype))
