"""A patch gives way to whatever else has changed the code, before it or after."""

import contextlib
import functools
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers import activations
from transformers.loss import loss_utils
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama import modeling_llama as llama

import gems
from gems.patching import families

from ..support import DEVICE, make
from .small_models import build, loss_and_gradients, patched, shaken, small_config
from .test_patching import decoded, on_cpu


def scaled(function):
    """It passes for the function that it wraps."""

    def scale(result):
        if isinstance(result, dict):
            result["loss"] = result.loss * 1.5
            return result
        return result * 1.5 if torch.is_tensor(result) else (result[0] * 1.5, *result[1:])

    return functools.wraps(function)(lambda *args, **kwargs: scale(function(*args, **kwargs)))


def replaced(owner, name):
    if isinstance(owner, dict):
        return mock.patch.dict(owner, {name: scaled(owner[name])})
    return mock.patch.object(owner, name, scaled(getattr(owner, name)))


IN_LAYERS = {
    "rotation": (llama, "apply_rotary_pos_emb"),
    "its helper": (llama, "rotate_half"),
    "norm": (llama.LlamaRMSNorm, "forward"),
    "mlp": (llama.LlamaMLP, "forward"),
    "activation": (activations.SiLUActivation, "forward"),
    "linear": (nn.Linear, "forward"),
    "attention": (llama.LlamaAttention, "forward"),
    "sdpa": (ALL_ATTENTION_FUNCTIONS._global_mapping, "sdpa"),
    "layer": (llama.LlamaDecoderLayer, "forward"),
}
IN_THE_LOSS = {
    "model": (llama.LlamaForCausalLM, "forward"),
    "loss": (loss_utils.LOSS_MAPPING, "ForCausalLM"),
    "the loss's helper": (loss_utils, "fixed_cross_entropy"),
    "cross entropy": (F, "cross_entropy"),
}


@contextlib.contextmanager
def patched_and_replaced(stock, place, is_before):
    model = None if is_before else patched(stock)
    with replaced(*place):
        yield patched(stock) if is_before else model


@pytest.mark.parametrize("is_before", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("name", IN_LAYERS | IN_THE_LOSS)
def test_a_replaced_function_is_called(name, is_before, batch):
    stock = build()
    unchanged = stock(**batch).loss
    with patched_and_replaced(stock, (IN_LAYERS | IN_THE_LOSS)[name], is_before) as model:
        with gems.record() as calls:
            ours = loss_and_gradients(model, **batch)
        theirs = loss_and_gradients(stock, **batch)
    assert calls.handled and not torch.isclose(theirs[0], unchanged)
    torch.testing.assert_close(ours, theirs)


@on_cpu
@pytest.mark.parametrize("name", IN_LAYERS)
def test_a_function_that_is_replaced_later_is_called_when_decoding(name):
    stock = build().eval()
    with patched_and_replaced(stock, IN_LAYERS[name], is_before=False) as model:
        torch.testing.assert_close(decoded(model)[0], decoded(stock)[0], rtol=1e-4, atol=1e-4)
    assert decoded(model)[1] == 6


def test_another_global_of_the_attention_is_looked_up_anew(batch):
    stock = build(attn_implementation="eager")
    model = patched(stock)
    model(**batch)
    with replaced(llama, "eager_attention_forward"), gems.record() as calls:
        torch.testing.assert_close(model(**batch).loss, stock(**batch).loss)
    assert calls.handled["gems.rotary_embedding"] == 2


def test_the_reason_names_what_was_replaced():
    with replaced(llama, "rotate_half"), replaced(llama.LlamaRMSNorm, "forward"):
        skipped = gems.patch(build()).skipped
    assert skipped["model.norm"] == "LlamaRMSNorm.forward has been replaced"
    assert skipped["model.layers.1.self_attn"] == "rotate_half has been replaced"


def test_a_hook_on_the_activation_runs(batch):
    stock = build()
    model = patched(stock)
    for each in (model, stock):
        each.model.layers[0].mlp.act_fn.register_forward_hook(lambda module, inputs, output: output + 1)
    with gems.record() as calls:
        torch.testing.assert_close(model(**batch).loss, stock(**batch).loss)
    assert calls.handled["gems.silu_and_mul"] == 1


@pytest.mark.parametrize("is_before", [True, False], ids=["before", "after"])
def test_ligers_patches_are_kept(is_before):
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    model = build()
    with mock.patch.dict(vars(llama)):
        changes = None if is_before else gems.patch(model)
        apply_liger_kernel_to_llama(model=model, fused_linear_cross_entropy=False)
        ligers = model.model.norm.forward
        changes = gems.patch(model) if is_before else changes
        assert ("model.norm" in changes.skipped) == is_before
        changes.undo()
    assert model.model.norm.forward is ligers


def test_patching_leaves_the_random_state_and_the_weights_alone():
    with torch.device("meta"):
        model = llama.LlamaForCausalLM(small_config())
        state = torch.get_rng_state()
        with torch.autocast("cpu"):
            changes = gems.patch(model)
    assert len(changes) == 20 and torch.equal(state, torch.get_rng_state())


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(make(16)), 0.01

    def forward(self, x):
        return x * (x.pow(2).mean(-1, keepdim=True) + self.eps).rsqrt() * self.weight


class ClampedRMSNorm(Scale):
    def forward(self, x):
        return x.clamp(max=1e4) * (x.pow(2).mean(-1, keepdim=True) + self.eps).rsqrt() * self.weight


class CubicRMSNorm(Scale):
    def forward(self, x):
        return x * (x.pow(4).mean(-1, keepdim=True) + self.eps).rsqrt() * self.weight


def test_a_users_own_family_is_proved_too(monkeypatch):
    monkeypatch.setattr(families, "_families", [*families._families])
    stock, x = nn.Sequential(Scale(), ClampedRMSNorm(), CubicRMSNorm()), make(3, 16)
    expected = stock(x)
    gems.register_family(__name__, norms=["Scale", "*RMSNorm"])
    changes = gems.patch(stock)
    assert dict(changes) == {"0": "rms_norm"}
    assert changes.skipped == {
        "1": "ClampedRMSNorm.forward uses clamp, which gems does not expect",
        "2": "on a probe it does not compute an RMS norm",
    }
    with gems.record() as calls:
        torch.testing.assert_close(stock(x), expected)
    assert calls.handled == {"gems.rms_norm": 1}


def test_bad_records():
    with pytest.raises(TypeError, match="no part 'norm'; it has norms, mlps"):
        gems.register_family("mine", norm="Scale")
    with pytest.raises(TypeError, match="a module's name, not type"):
        gems.register_family(Scale)


def test_torch_func_takes_the_way_back(batch):
    stock = shaken(build(attn_implementation="eager"))

    def gradients(model):
        loss = lambda weights: torch.func.functional_call(model, weights, kwargs=batch).loss  # noqa: E731
        return torch.func.grad(loss)(dict(model.named_parameters()))

    torch.testing.assert_close(gradients(patched(stock)), gradients(stock), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_tracing_and_export_take_the_way_back():
    mlp, x = build().model.layers[0].mlp, make(2, 64)
    model = patched(nn.Sequential(llama.LlamaRMSNorm(64).to(DEVICE), mlp))
    graphs = [
        torch.jit.trace(model, x).inlined_graph,
        torch.fx.symbolic_trace(model).graph,
        *(torch.export.export(model, (x,), strict=strict).graph for strict in (False, True)),
    ]
    for graph in map(str, graphs):
        assert "rsqrt" in graph and "gems::" not in graph and "ops.gems" not in graph


def test_float64_takes_the_way_back(batch):
    stock = build(dtype=torch.float64)
    assert patched(stock)(**batch).loss == stock(**batch).loss
