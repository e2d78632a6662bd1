import gc
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import gems

from ..models import zoo
from ..patching.small_models import VOCABULARY, build
from ..support import DEVICE, make
from .reference import quantized_with_twin


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def mlp():
    return nn.Sequential(*(nn.Linear(64, 64, device=DEVICE) for _ in range(3)))


@pytest.mark.parametrize(
    "recipe", [zoo.gpt2, zoo.llama, zoo.bert, zoo.t5], ids=lambda recipe: recipe.__name__
)
def test_a_model_computes_what_its_rounded_weights_give(recipe):
    model, batch = zoo.build(recipe, DEVICE)
    report, twin = quantized_with_twin(model.eval(), "int4")
    assert not report.skipped and model.get_output_embeddings().format.name == "int8"
    assert not any(type(module).__name__ in ("Linear", "Conv1D") for module in model.modules())
    with gems.record() as calls:
        assert_close(model(**batch).logits, twin(**batch).logits, rtol=1e-4, atol=1e-4)
    assert calls.handled["gems.quantized_linear"] == sum(
        "Linear" in str(model.get_submodule(n)) for n in report
    )


def test_a_tied_embedding_shares_the_packed_weight_and_the_old_one_is_freed():
    model = build(tie_word_embeddings=True)
    old = [weakref.ref(each) for each in model.parameters() if each.dim() == 2]
    report = gems.quantize(model, "int4")
    gc.collect()
    assert not any(each() is not None for each in old)
    assert [name for name in report if report[name] == "int8"] == ["model.embed_tokens", "lm_head"]

    embedding = model.half().model.embed_tokens
    assert embedding.packed_weight is model.lm_head.packed_weight
    tokens = make.index(VOCABULARY, 2, 5)
    assert_close(embedding(tokens), model.lm_head.weight[tokens])
    assert embedding(tokens).dtype == torch.float16
    if DEVICE.type == "cpu":
        for token in (-1, VOCABULARY):
            with pytest.raises(ValueError, match="index out of range"):
                embedding(torch.tensor([token]))


def test_an_embedding_with_a_forward_of_its_own_keeps_its_weight():
    model = build("Gemma").eval()
    report = gems.quantize(model, "int8")
    assert report["lm_head"] == "int8"
    if type(model.model.embed_tokens).__name__ != "QuantizedEmbedding":  # In older transformers it is plain.
        assert "may use its weight in another way" in report.skipped["model.embed_tokens"]
    assert model(make.index(VOCABULARY, 1, 16)).logits.isfinite().all()


def test_the_report():
    report = gems.quantize(mlp(), "int4")
    assert dict(report) == {"0": "int4", "1": "int4", "2": "int8"}
    biases = 3 * 64 * 4
    assert (report.bytes_before, report.bytes_after) == (
        3 * 4096 * 4 + biases,
        4096 * (5 + 5 + 8.5) / 8 + biases,
    )
    assert report.bytes_saved == report.bytes_before - report.bytes_after
    assert "1 in int8, 2 in int4, 0 skipped" in str(report)


@pytest.mark.parametrize("patches_first", [False, True])
def test_with_patch_in_either_order(patches_first):
    model = build(tie_word_embeddings=True).eval()
    if patches_first:
        gems.patch(model)
    report, twin = quantized_with_twin(model, "int8")
    gems.patch(model)
    prompt = make.index(VOCABULARY, 1, 16)
    options = {
        "max_new_tokens": 3,
        "min_new_tokens": 3,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    with gems.use_gems(), gems.record() as calls:
        logits = model.generate(prompt, **options).logits
    assert_close(logits, twin.generate(prompt, **options).logits, rtol=1e-4, atol=1e-4)
    assert not report.skipped and not calls.handled["gems.linear"]
    assert calls.handled["gems.after_attention"] == (4 if DEVICE.type == "cpu" else 0)
    with gems.record() as calls:
        logits = model(prompt[:, :1], use_cache=False).logits
    assert_close(logits, twin(prompt[:, :1]).logits, rtol=1e-4, atol=1e-4)
    assert calls.handled["gems.quantized_gated_mlp"] == (2 if DEVICE.type == "cpu" else 0)
    assert_close(model.train()(prompt, labels=prompt).loss, twin(prompt, labels=prompt).loss)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_layer_of_mixed_formats_decodes_as_its_modules_do(dtype):
    model, token = build("Qwen2", dtype).eval(), make.index(VOCABULARY, 1, 1)
    gems.quantize(model, "int4", skip=["*.k_proj", "*.v_proj", "*.up_proj"])
    gems.quantize(model, "int8", skip=["*.k_proj"])
    gems.patch(model)
    with gems.record() as calls:
        fused, by_modules = (model(token, use_cache=each).logits.float() for each in (True, False))
    assert (fused - by_modules).norm() < (0.02 if dtype == torch.bfloat16 else 1e-5) * by_modules.norm()
    assert calls.handled["gems.before_attention"] == (2 if DEVICE.type == "cpu" else 0)


def test_hooks_stay_and_run_in_a_patched_model():
    model, seen = build().eval(), []
    model.model.layers[0].mlp.up_proj.register_forward_hook(lambda *call: seen.append(call[-1].shape))
    gems.quantize(model, "int8")
    gems.patch(model)
    model(make.index(VOCABULARY, 1, 1))
    assert seen == [(1, 1, 112)]


def test_code_that_reads_the_weights_still_works():
    model = nn.TransformerEncoderLayer(64, 4, 96, batch_first=True, device=DEVICE).eval()
    report, twin = quantized_with_twin(model, "int8")
    assert (list(report), list(report.skipped)) == (["linear1", "linear2"], ["self_attn.out_proj"])
    x = make(2, 9, 64)
    assert_close(model(x), twin(x))


def test_skip_and_a_second_call():
    model = build()
    first = gems.quantize(model, "int4", skip=["*.mlp", "lm_head"])
    assert len(first) == 8 and all("self_attn" in name for name in first)
    assert set(first.skipped.values()) == {"named in skip"}
    assert gems.quantize(model, "int8").keys() == first.skipped.keys()


def test_layers_that_cannot_be_changed_are_named_with_a_reason():
    model = mlp()
    model[0].double()
    nn.utils.parametrizations.weight_norm(model[1])
    model[2].forward = lambda x: x
    report = gems.quantize(model, "int8")
    assert not report and report.bytes_saved == 0
    assert report.skipped == {
        "0": "its weight is float64",
        "1": "it is of the class ParametrizedLinear, which may use its weight in another way",
        "2": "its forward has been replaced",
    }


def test_bad_arguments_change_nothing():
    model = mlp()
    with pytest.raises(TypeError, match=r"takes a torch\.nn\.Module"):
        gems.quantize(model.state_dict(), "int8")
    with pytest.raises(ValueError, match="must be 'int8' or 'int4'"):
        gems.quantize(model, torch.int8)
    with pytest.raises(ValueError, match="no module named 'head'"):
        gems.quantize(model, "int8", skip="head")
    with pytest.raises(TypeError, match="names of modules"):
        gems.quantize(model, "int8", skip=[model[0]])
    model[2].weight[3, 3] = torch.nan
    with pytest.raises(ValueError, match="weight of 2 has NaN"):
        gems.quantize(model, "int8")
    model[1].to("meta")
    with pytest.raises(ValueError, match="weight of 1 is on the meta device"):
        gems.quantize(model, "int8")
    assert all(type(layer) is nn.Linear for layer in model)
