"""Models from transformers give stock's results and gradients when compiled."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import DynamicCache

import gems
from tests.models import zoo
from tests.support import DEVICE


def in_full_mode(*values):
    return [pytest.param(each, marks=pytest.mark.full) for each in values]


def loss_and_gradients(model, batch):
    loss = model(**batch).loss
    loss.backward()
    return loss, [each.grad for each in model.parameters()], list(model.buffers())


@pytest.mark.parametrize(
    "recipe", [zoo.llama, zoo.resnet, *in_full_mode(zoo.gpt2, zoo.bert, zoo.t5, zoo.vit)]
)
def test_training(recipe):
    expected = loss_and_gradients(*zoo.build(recipe, DEVICE))
    model, batch = zoo.build(recipe, DEVICE)
    model.compile(backend="gems")
    with gems.record() as calls:
        actual = loss_and_gradients(model, batch)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5)
    assert not calls.fallbacks and calls.handled.total() > 50


@pytest.mark.parametrize(
    "recipe", [zoo.bert, *in_full_mode(zoo.gpt2, zoo.llama, zoo.t5, zoo.resnet, zoo.vit)]
)
@torch.no_grad()
def test_frozen_inference(recipe):
    model, batch = zoo.build(recipe, DEVICE)
    expected = model.eval()(**batch).logits
    with gems.record() as calls:
        actual = torch.compile(model, backend="gems", options={"freeze": True})(**batch).logits
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_stride=True)
    assert not calls.fallbacks and calls.handled.total() > 10


@pytest.mark.parametrize("change", ["int4", *in_full_mode("int8", "patch", "nothing")])
@torch.no_grad()
def test_decoding_needs_no_plan_for_each_length(plans, change):
    model, batch = zoo.build(zoo.llama, DEVICE)
    if change == "patch":
        gems.patch(model)
    elif change != "nothing":
        gems.quantize(model, change)
    tokens, cache = batch["input_ids"][1:2], DynamicCache()
    model.eval()(tokens[:, :4], None, None, cache)
    decode, own_cache = torch.compile(model, backend="gems", options={"freeze": True}), copy.deepcopy(cache)
    for token in tokens[:, 4:].split(1, dim=1):
        with gems.record() as calls:
            actual = decode(token.clone(), None, None, own_cache).logits
        # int4 rounds its inputs to int8, so a last bit can move a logit by more than itself.
        tolerance = 1e-2 if change == "int4" else 1e-4
        torch.testing.assert_close(actual, model(token, None, None, cache).logits, rtol=0, atol=tolerance)
        assert not calls.fallbacks and calls.handled.total() > 20
    assert len(plans) <= 4


@torch.no_grad()
def test_prompts_of_a_quantised_and_patched_model_share_plans(plans):
    model, _ = zoo.build(zoo.llama, DEVICE)
    gems.quantize(model.eval(), "int8")
    gems.patch(model)
    prefill = torch.compile(model, backend="gems", dynamic=True)
    for length in range(41, 47):
        tokens = torch.arange(length, device=DEVICE)[None]
        with gems.record() as calls:
            actual = prefill(tokens).logits
        torch.testing.assert_close(actual, model(tokens).logits, rtol=0, atol=1e-4)
        assert calls.handled["gems.quantized_linear"] == 15 and calls.handled["rotary"] == 4
    assert len(plans) <= 2


@pytest.mark.parametrize("cache", in_full_mode("dynamic", "static"))
def test_generate(cache):
    model, batch = zoo.build(zoo.llama, DEVICE)
    options = {"max_new_tokens": 6, "cache_implementation": cache, "disable_compile": True}
    expected = model.eval().generate(batch["input_ids"][1:, :8], **options)
    model.compile(backend="gems", options={"freeze": True})
    with gems.record() as calls:
        assert model.generate(batch["input_ids"][1:, :8], **options).equal(expected)
    assert not calls.fallbacks and calls.handled["mm.default"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "typed", "printed"),
    [("chat.py", "What is the capital of France?\n", "Paris"), ("embed.py", "", "0.37  Fusing operators")],
)
def test_the_examples(script, typed, printed):
    path = Path(__file__).parents[2] / "examples" / script
    run = subprocess.run([sys.executable, path], input=typed, capture_output=True, text=True, check=True)
    assert printed in run.stdout and " a second" in run.stdout
