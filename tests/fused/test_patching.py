import copy
import inspect
import pickle
from collections import Counter

import pytest
import torch
import transformers as hf

import gems

from ..support import DEVICE, make

FAMILIES = ["Llama", "Qwen2", "Mistral", "Gemma", "GPT2"]
VOCABULARY = 211
on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="only a CPU decodes in this way")


def build(family="Llama", dtype=torch.float32, **options):
    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    if family == "GPT2":
        sizes |= {
            "resid_pdrop": 0.0,
            "embd_pdrop": 0.0,
            "attn_pdrop": 0.0,
            "bos_token_id": 1,
            "eos_token_id": 2,
        }
    else:
        sizes |= {
            "intermediate_size": 112,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "initializer_range": 0.1,
        }
    config = getattr(hf, f"{family}Config")(**sizes | options)
    return hf.AutoModelForCausalLM.from_config(config, dtype=dtype).to(DEVICE).train()


@pytest.fixture
def batch():
    tokens, mask = make.index(VOCABULARY, 3, 16), torch.ones(3, 16, dtype=torch.int64, device=DEVICE)
    mask[0, 11:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.masked_fill(mask == 0, -100)}


def patched(model, **options):
    model = copy.deepcopy(model)
    gems.patch(model, **options)
    return model


def loss_and_gradients(model, **batch):
    model.zero_grad()
    loss = model(**batch).loss
    loss.backward()
    return loss, [each.grad for each in model.parameters()]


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
        assert [calls.handled[name] for name in ("gems.rms_norm", gate, "gems.rotary_embedding")] == [
            150,
            60,
            120,
        ]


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
    stock, token, seen = build(family).eval(), make.index(VOCABULARY, 1, 1), []
    for parameter in stock.parameters():  # Biases start at 0, and norms' weights all alike.
        parameter.data += make(*parameter.shape) / 100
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
    ("family", "options"), [("Llama", {}), ("Qwen2", {}), ("Mistral", {"sliding_window": 5}), ("Gemma", {})]
)
def test_a_layer_that_decodes_in_three_steps_follows_stock(family, options):
    stock = build(family, **options).eval()
    for parameter in stock.parameters():
        parameter.data += make(*parameter.shape) / 100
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
        assert not gems.patch(model)
        with gems.record() as calls:
            expected = other(**batch)
    with gems.record() as later_calls:
        assert torch.equal(model(**batch).logits, expected.logits)
    assert not (calls.handled or later_calls.handled or changes)


def test_undo_keeps_a_later_wrapper():
    model = build()
    changes = gems.patch(model)
    model.forward = print
    with pytest.raises(RuntimeError, match="undo that first"):
        changes.undo()
    assert model.forward is print and len(changes) == 20


def test_unknown_modules_are_left_alone():
    model = build(hidden_act="relu")
    model.model.norm = type("LlamaRMSNorm", (type(model.model.norm),), {})(64)
    assert not {"model.norm", "model.layers.0.mlp"} & set(gems.patch(model))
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
    assert patched(stock)(**batch).logits is None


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
    assert twin(**batch).loss == expected


@pytest.mark.full
def test_a_patched_model_compiles_whole(batch):
    model = patched(build(num_hidden_layers=1, use_cache=False))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    with gems.record() as calls:
        found = loss_and_gradients(compiled, **batch)
    assert calls.handled["gems.linear_cross_entropy"] == 1
    torch.testing.assert_close(found, loss_and_gradients(model, **batch))
