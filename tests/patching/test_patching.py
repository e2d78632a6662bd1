import copy
import gc
import inspect
import pickle
import warnings
import weakref
from collections import Counter
from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import gems

from ..support import DEVICE, make
from .small_models import VOCABULARY, build, loss_and_gradients, patched, shaken

FAMILIES = ["Llama", "Qwen2", "Mistral", "Gemma", "GPT2"]
on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="only a CPU decodes in this way")


def losses(model, batch):
    optimizer, found = torch.optim.AdamW(model.parameters(), lr=2e-3, foreach=True), []
    for _ in range(30):
        found.append(loss_and_gradients(model, **batch)[0].item())
        optimizer.step()
    return found


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 3e-2)], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_training_follows_stock(family, dtype, tolerance, batch):
    stock = build(family, dtype)
    with gems.record() as calls:
        ours = losses(patched(stock), batch)
    assert ours == pytest.approx(losses(stock, batch), rel=tolerance)
    assert ours[-1] < ours[0] / 2
    assert calls.handled["gems.linear_cross_entropy"] == 30
    if family != "GPT2":
        gate = "gems.gelu_tanh_and_mul" if family == "Gemma" else "gems.silu_and_mul"
        names = "gems.rms_norm", "gems.add_rms_norm", gate, "gems.rotary_embedding"
        assert [calls.handled[name] for name in names] == [90, 60, 120, 120]  # The gate runs in both passes.


@pytest.mark.parametrize("family", FAMILIES[:4])
def test_generation_follows_stock(family, batch):
    stock = build(family).eval()
    options = {
        "max_new_tokens": 4,
        "do_sample": False,
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    ours, theirs = (each.generate(batch["input_ids"], **options).logits for each in (patched(stock), stock))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("family", FAMILIES[:4])
def test_one_token_at_a_time_follows_stock(family):
    stock, token, seen = shaken(build(family).eval()), make.index(VOCABULARY, 1, 1), []
    model = patched(stock)
    model.model.layers[0].mlp.up_proj.register_forward_hook(lambda *arguments: seen.append(1))
    with torch.no_grad(), gems.record() as calls:
        torch.testing.assert_close(model(token).logits, stock(token).logits)
    expected = [4, 1] if DEVICE.type == "cpu" else [0, 0]
    assert seen and [calls.handled["gems.linear"], calls.handled["gems.after_attention"]] == expected
    with torch.no_grad(), gems.record() as calls:
        torch.testing.assert_close(model(token, use_cache=False).logits, stock(token).logits)
    expected = [8, 1] if DEVICE.type == "cpu" else [0, 0]
    assert [calls.handled["gems.linear"], calls.handled["gems.gated_mlp"]] == expected


def decoded(model, **options):
    """The logits of four tokens after a prompt that begins with padding, and how many layers were fused."""
    prompt = torch.arange(3, 12, device=DEVICE)[None]
    options |= {"max_new_tokens": 4, "min_new_tokens": 4, "output_logits": True, "pad_token_id": 0}
    with gems.record() as calls:
        output = model.generate(prompt, attention_mask=prompt > 4, return_dict_in_generate=True, **options)
    return output.logits, calls.handled["gems.after_attention"]


@on_cpu
@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((each, {}) for each in ("Llama", "Qwen2", "Qwen3", "Gemma", "Gemma3Text")),
        ("Mistral", {"sliding_window": 5}),
    ],
)
def test_a_layer_that_decodes_in_three_steps_follows_stock(family, options):
    stock = shaken(build(family, **options).eval())
    logits, fused = decoded(patched(stock))
    torch.testing.assert_close(logits, decoded(stock)[0])
    assert fused == 6


@on_cpu
@pytest.mark.parametrize("by_hook", [True, False])
@pytest.mark.parametrize("name", ["input_layernorm", "self_attn.k_proj", "mlp", "mlp.down_proj"])
def test_a_changed_module_is_called_when_decoding(name, by_hook):
    stock = build().eval()
    model = patched(stock)
    for each in (model, stock):
        module = each.model.layers[0].get_submodule(name)
        if by_hook:
            module.register_forward_hook(lambda module, inputs, output: 2 * output)
        else:
            module.forward = lambda x, inner=module.forward: 2 * inner(x)
    logits, fused = decoded(model)
    torch.testing.assert_close(logits, decoded(stock)[0])
    assert fused == 3


@on_cpu
@pytest.mark.parametrize(
    ("config", "options"),
    [
        ({"attention_bias": True}, {}),
        ({"attn_implementation": "eager"}, {}),
        ({}, {"cache_implementation": "static"}),
    ],
    ids=["biases", "eager", "static"],
)
def test_other_layers_decode_module_by_module(config, options):
    stock = build(**config).eval()
    logits, fused = decoded(patched(stock), **options)
    torch.testing.assert_close(logits, decoded(stock, **options)[0])
    assert not fused


@pytest.mark.quick
def test_a_patch_lists_its_changes_touches_one_instance_and_is_undone(batch):
    model, other = build(), build()
    state, signature = model.state_dict(keep_vars=True), inspect.signature(model.forward)
    with gems.patch(model) as changes:
        assert Counter(changes.values()) == {
            "rms_norm": 5,
            "silu_and_mul": 2,
            "rotary_embedding": 2,
            "linear": 8,
            "decoder_layer": 2,
            "linear_cross_entropy": 1,
        }
        assert changes["model.layers.1.mlp"] == "silu_and_mul"
        assert [(name, id(each)) for name, each in model.state_dict(keep_vars=True).items()] == [
            (name, id(each)) for name, each in state.items()
        ]
        assert inspect.signature(model.forward) == signature
        with pytest.warns(UserWarning, match="because it is patched already"):
            assert not gems.patch(model)
        with gems.record() as calls:
            expected = other(**batch)
    with gems.record() as later_calls:
        assert torch.equal(model(**batch).logits, expected.logits)
    assert not (calls.handled or later_calls.handled or changes)


def test_undo_keeps_a_later_wrapper(batch):
    model = build()
    changes = gems.patch(model)
    wrapper = model.forward = partial(model.forward, use_cache=False)
    changes.undo()
    with gems.record() as calls:
        assert torch.equal(model(**batch).logits, build()(**batch).logits)
    assert model.forward is wrapper and not calls.handled


def test_unknown_modules_are_left_alone():
    model = build(hidden_act="relu")
    model.model.norm = type("LlamaRMSNorm", (type(model.model.norm),), {})(64)
    changes = gems.patch(model)
    assert not {"model.norm", "model.layers.0.mlp"} & set(changes)
    assert changes.skipped == {
        f"model.layers.{k}.mlp": "ReLU.forward uses relu, which gems does not expect" for k in range(2)
    }
    with pytest.warns(
        UserWarning, match="changed nothing in Linear: no class in it belongs to a known family"
    ):
        assert not gems.patch(torch.nn.Linear(2, 2))
    with pytest.raises(TypeError, match="not str"):
        gems.patch("llama")


def test_logits_are_kept_wherever_they_may_be_needed(batch):
    stock = build()
    expected, hooked = stock(**batch), patched(stock)
    hooked.lm_head.register_forward_hook(lambda *arguments: None)
    for model in (patched(stock).eval(), patched(stock, keep_logits=True), hooked):
        with gems.record() as calls:
            output = model(**batch)
        assert calls.handled["gems.cross_entropy"] == 1
        torch.testing.assert_close([output.loss, output.logits], [expected.loss, expected.logits])


def test_missing_logits_say_how_to_keep_them(batch):
    model = patched(build())
    output = model(**batch)
    with pytest.warns(UserWarning, match="pass keep_logits=True"):
        assert output.logits is None
    with pytest.raises(KeyError, match="pass keep_logits=True"):
        output["logits"]
    with warnings.catch_warnings(action="error"):
        assert tree_leaves(output)[0] is output.loss and "loss=" in repr(output)
        detached = tree_map_only(torch.Tensor, torch.Tensor.detach, model(**batch, use_cache=False))
        assert pickle.loads(pickle.dumps(detached)).loss == output.loss
    assert model(**batch, use_cache=False, return_dict=False) == (output.loss,)


def test_the_losses_options_and_a_users_own_loss(batch):
    stock = build()
    model = patched(stock)
    model.gradient_checkpointing_enable()
    for options in (
        {"num_items_in_batch": torch.tensor(7)},
        {"shift_labels": batch["input_ids"], "ignore_index": 5},
    ):
        torch.testing.assert_close(*(loss_and_gradients(each, **batch, **options) for each in (model, stock)))
    model.loss_function = lambda logits, **unused: logits.mean()
    torch.testing.assert_close(model(**batch).loss, stock(**batch).logits.mean())


def test_checkpointed_layers_are_computed_again(batch):
    model = patched(build())
    model.gradient_checkpointing_enable({"use_reentrant": True})
    with gems.record() as calls:
        loss_and_gradients(model, **batch)
    assert calls.handled["gems.silu_and_mul"] == 6  # Each of two layers also runs it for its gradient.


def test_an_mlp_keeps_only_its_gate_and_up_for_the_backward_pass():
    mlp, kept = patched(build()).model.layers[0].mlp, []
    x = make(2, 9, mlp.hidden_size).requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
        mlp(x)
    assert sum(each.numel() == 2 * 9 * mlp.intermediate_size for each in kept) == 2


def test_autocast(batch):
    stock = build()
    with torch.autocast(DEVICE.type, torch.bfloat16):
        ours, theirs = (each(**batch).loss for each in (patched(stock), stock))
    torch.testing.assert_close(ours, theirs, rtol=5e-3, atol=0)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))], ids=["copy", "pickle"]
)
def test_a_copy_uses_its_own_weights(duplicate, batch):
    model = patched(build())
    twin, expected = duplicate(model), model(**batch).loss
    for parameter in model.parameters():
        parameter.data.zero_()
    with gems.record() as calls:
        assert twin(**batch).loss == expected
    assert calls.handled["gems.linear_cross_entropy"] == 1 and calls.handled["gems.rotary_embedding"] == 2


def test_a_replica_uses_its_own_modules(batch):
    model = patched(build())
    replica = model._replicate_for_data_parallel()
    replica.lm_head = torch.nn.Identity()
    assert replica(batch["input_ids"]).logits.shape[-1] == 64
    twin = model._replicate_for_data_parallel()
    with gems.record() as calls:
        assert twin(**batch).loss == model(**batch).loss
    assert calls.handled["gems.linear_cross_entropy"] == 2


def test_del_frees_a_patched_model_at_once(batch):
    model = build()
    changes, forward = gems.patch(model), model.forward
    weights = [weakref.ref(each) for each in model.parameters()]
    gc.disable()
    try:
        del model
        assert all(each() is None for each in weights)
    finally:
        gc.enable()
    with pytest.raises(ReferenceError, match="keep the module too"):
        forward(**batch)
    changes.undo()


@pytest.mark.full
def test_a_patched_model_compiles_whole(batch):
    model = patched(build(num_hidden_layers=1, use_cache=False))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    with gems.record() as calls:
        found = loss_and_gradients(compiled, **batch)
    assert calls.handled["gems.linear_cross_entropy"] == 1
    torch.testing.assert_close(found, loss_and_gradients(model, **batch))
