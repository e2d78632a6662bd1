"""Unless gems' own random numbers are asked for, a seed gives the experiment that it gives in stock torch."""

import contextlib
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import gems
from gems.backends.defaults import user_files
from gems.backends.selection import selected_backend
from gems.dispatch import choice
from gems.dispatch.catalogue import operators_of
from gems.dispatch.entry import make_entry
from gems.dispatch.planning import Planning
from gems.dispatch.policy import Policy
from gems.dispatch.registry import operators
from gems.userfiles import write_text
from tests.support import DEVICE, make

KEEP_TORCHS_NUMBERS = {"plain": {}, "forced": {"force": True, "random": "torch"}}
RANDOM_OPS = {name for name, each in operators_of(selected_backend()).items() if each.family == "random"}


def empty(dtype=torch.float32):
    return torch.empty(8, 2048, dtype=dtype, device=DEVICE)


def ramp(dtype=torch.float32):
    """Probabilities that are the same whoever computes them."""
    return torch.tensor([[k / 2048 for k in range(2048)]] * 8, dtype=dtype, device=DEVICE)


def dropped_weights(dtype=torch.float32):
    """With equal scores and the identity for values, attention's result shows its dropout mask."""
    q, v = torch.zeros(2, 2, 64, 64, dtype=dtype, device=DEVICE), torch.eye(64, dtype=dtype, device=DEVICE)
    return F.scaled_dot_product_attention(q, q, v.repeat(2, 2, 1, 1), dropout_p=0.5) == 0


DRAWS = {
    "linear": lambda: torch.nn.Linear(64, 64, device=DEVICE).weight,
    "embedding": lambda: torch.nn.Embedding(64, 64, device=DEVICE).weight,
    "rand": lambda: torch.rand(999, device=DEVICE),
    "randn_like": lambda: torch.randn_like(empty(torch.bfloat16)),
    "randint": lambda: torch.randint(-5, 500, [999], device=DEVICE),
    "randperm": lambda: torch.randperm(5000, device=DEVICE),
    "data order": lambda: torch.tensor(list(torch.utils.data.RandomSampler(range(99)))),
    "own generator": lambda: empty().normal_(generator=torch.Generator(DEVICE).manual_seed(3)),
    "normal": lambda: torch.normal(ramp(), ramp()),
    "bernoulli": lambda: torch.bernoulli(ramp()),
    "log_normal": lambda: empty().log_normal_(),
    "exponential": lambda: empty().exponential_(),
    "cauchy": lambda: empty().cauchy_(),
    "geometric": lambda: empty().geometric_(0.2),
    "dropout": lambda: F.dropout(ramp(), 0.3),
    "dropout with a gradient": lambda: F.dropout(ramp().requires_grad_(), 0.3),
    "native_dropout": lambda: torch.native_dropout(ramp(), 0.3, True)[1],
    "dropout1d": lambda: F.dropout1d(ramp(), 0.5),
    "one category": lambda: torch.multinomial(ramp(torch.bfloat16), 1),
    "with replacement": lambda: torch.multinomial(ramp(), 99, replacement=True),
    "categories that tie": lambda: torch.multinomial(ramp(torch.bfloat16), 500),
    "attention": dropped_weights,
    "attention in bf16": lambda: dropped_weights(torch.bfloat16),
}


def experiment(draw):
    """What it gives after a seed, and the generators' states after that."""
    torch.manual_seed(7)
    values = draw()
    states = [torch.get_rng_state()]
    if DEVICE.type != "cpu":
        states.append(torch.get_device_module(DEVICE).get_rng_state())
    return values, states


@pytest.mark.quick
@pytest.mark.parametrize("options", KEEP_TORCHS_NUMBERS)
def test_a_seed_gives_stocks_values_and_leaves_stocks_state(options):
    expected = {name: experiment(draw) for name, draw in DRAWS.items()}
    with gems.use_gems(**KEEP_TORCHS_NUMBERS[options]):
        assert gems.registered_ops() and not RANDOM_OPS & set(gems.registered_ops())
        actual = {name: experiment(draw) for name, draw in DRAWS.items()}
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("options", KEEP_TORCHS_NUMBERS)
@pytest.mark.parametrize("backend", ["MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_so_does_each_back_end_of_attention(options, backend):
    def attend():
        with sdpa_kernel(getattr(SDPBackend, backend)):
            return dropped_weights(torch.bfloat16)

    if DEVICE.type == "cpu" and backend != "MATH":
        pytest.skip("torch has no dropout in this back end on a CPU")
    expected = experiment(attend)
    with gems.use_gems(**KEEP_TORCHS_NUMBERS[options]):
        torch.testing.assert_close(experiment(attend), expected, rtol=0, atol=0)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("pass_on_gems", ["forward", "backward"])
def test_a_checkpointed_block_is_recomputed_across_a_switch(reentrant, pass_on_gems, own_rules):
    write_text(
        user_files(selected_backend()).sweep, "[[rule]]\nserve = true"
    )  # The most that any rules serve.

    def block(x):
        x = F.rms_norm(F.dropout(x, 0.5), [16])
        x = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        x = F.scaled_dot_product_attention(x, x, x)
        return F.scaled_dot_product_attention(*[x[0, 0]] * 3).softmax(-1)

    def gradient(on_gems):
        def during(name):
            return gems.use_gems() if name == on_gems else contextlib.nullcontext()

        torch.manual_seed(7)
        with during("forward"):
            y = checkpoint(block, x := start.clone().requires_grad_(), use_reentrant=reentrant)
        with during("backward"):
            y.square().sum().backward()
        return x.grad

    start = make(2, 2, 24, 16, low=-1, high=1)
    with gems.record() as calls:
        actual = gradient(pass_on_gems)
    assert calls.handled["_softmax.default"]
    torch.testing.assert_close(actual, gradient(None))


@pytest.mark.parametrize("options", [{"random": "fast"}, {"force": True}])
def test_gems_draws_when_asked_to(options):
    with gems.use_gems(**options), gems.record() as calls:
        torch.multinomial(ramp(), 1)
    assert calls.handled["multinomial.default"] == 1


@pytest.mark.skipif(DEVICE.type != "cpu", reason="a GPU's defaults leave dropout to torch")
def test_fast_numbers_bring_the_fused_dropouts_and_no_other_redirect():
    q = make(5, 8).requires_grad_()
    with gems.use_gems(random="fast"), gems.record() as calls:
        F.dropout(q, 0.5), dropped_weights(), F.scaled_dot_product_attention(q, q, q), F.rms_norm(q, [8])
    names = ("native_dropout.default", "gems.attention", "gems.rms_norm")
    assert [calls.handled[name] for name in names] == [1, 1, 0]


@pytest.mark.parametrize("value", ["Fast", "philox", "", True])
def test_an_unknown_choice_raises_and_changes_nothing(value):
    with pytest.raises(ValueError, match='random must be "torch" or "fast", not'):
        gems.enable(random=value)
    assert gems.registered_ops() == []


def test_a_vendors_defaults_cannot_change_the_draws(monkeypatch, tmp_path):
    (tmp_path / "defaults.toml").write_text("[[rule]]\nserve = true\n")
    backend = selected_backend()
    eager = replace(backend, tables=(str(tmp_path), *backend.tables))
    monkeypatch.setattr(choice, "selected_backend", lambda: eager)
    with gems.use_gems(only=["add.Tensor", *RANDOM_OPS]):
        assert gems.registered_ops() == ["add.Tensor"]


@pytest.mark.parametrize("may_draw, dropout, is_served", [(0, 0.0, True), (0, 0.5, False), (1, 0.5, True)])
def test_nor_can_an_override_of_attention_that_has_dropout(may_draw, dropout, is_served):
    attention = operators["_scaled_dot_product_flash_attention_for_cpu.default"]
    override = replace(attention, planner=lambda q, k, v, *_, **__: (q, k), dynamic=frozenset({"dropout_p"}))
    operator, q = Policy(False, may_draw).restricted(override), make(1, 1, 4, 8)
    result = make_entry(Planning(operator, selected_backend()), lambda reason, *_: reason)(q, q, q, dropout)
    assert (result != "dropout") == is_served


def test_verify_checks_gems_draws_only_if_they_are_enabled_and_goes_on_with_torchs():
    draw = DRAWS["one category"]
    expected = experiment(draw)
    for random, checked in (("torch", 0), ("fast", 1)):
        with gems.use_gems(random=random):
            registered = gems.registered_ops()
            with gems.verify() as verified:
                torch.testing.assert_close(experiment(draw), expected, rtol=0, atol=0)
            assert gems.registered_ops() == registered
        assert verified.layout_only["multinomial.default"] == checked
