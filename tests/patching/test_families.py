"""Each family follows stock's loss and gradients, and gets the fused ops that it should."""

import copy
import sys
import warnings

import pytest
import torch
import transformers as hf
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import gems

from ..support import DEVICE, make
from .small_models import VOCABULARY, build, loss_and_gradients, patched, shaken, small_config

DENSE = {"rms_norm", "rotary_embedding", "linear_cross_entropy"}
FAMILIES = {
    "Qwen3": DENSE | {"add_rms_norm", "silu_and_mul"},
    "Qwen3Moe": DENSE | {"add_rms_norm", "mixture_of_experts"},
    "Qwen3Next": DENSE | {"silu_and_mul", "mixture_of_experts", "gated_delta_rule"},
    "Qwen3_5Text": DENSE | {"silu_and_mul", "gated_delta_rule"},
    "Mixtral": DENSE | {"add_rms_norm", "mixture_of_experts"},
    "Gemma2": DENSE | {"add_rms_norm", "gelu_tanh_and_mul"},
    "Gemma3Text": DENSE | {"add_rms_norm", "gelu_tanh_and_mul"},
    "Phi3": DENSE | {"silu_and_mul"},
    "Olmo2": DENSE | {"silu_and_mul"},
    "Granite": DENSE | {"silu_and_mul"},
    "SmolLM3": DENSE | {"add_rms_norm", "silu_and_mul"},
    "GptOss": DENSE,
    "DeepseekV3": {"rms_norm", "add_rms_norm", "silu_and_mul", "mixture_of_experts", "linear_cross_entropy"},
    "Cohere": {"rotary_embedding", "silu_and_mul", "linear_cross_entropy"},
}
FOUR_EXPERTS = ("Qwen3Moe", "Qwen3Next", "Mixtral", "GptOss")


def error_of(found, exact):
    """Of all gradients together, as a share of their length."""
    pairs = [(a, b) for a, b in zip(found, exact, strict=True) if a is not None or b is not None]
    found, exact = (torch.cat([each.flatten().float() for each in side]) for side in zip(*pairs, strict=True))
    return ((found - exact).norm() / exact.norm()).item()


def follow(stock, batch):
    """The fused ops that ran. In bf16, gems may be twice as far from fp32 as stock is."""
    model = patched(stock)
    with gems.record() as calls:
        torch.manual_seed(1)
        loss, gradients = loss_and_gradients(model, **batch)
    torch.manual_seed(1)
    expected_loss, expected = loss_and_gradients(stock, **batch)
    if stock.dtype == torch.float32:
        assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
        assert error_of(gradients, expected) < 1e-4
    else:
        assert loss.item() == pytest.approx(expected_loss.item(), rel=5e-3)
        exact = loss_and_gradients(copy.deepcopy(stock).float(), **batch)[1]
        assert error_of(gradients, exact) < 2 * error_of(expected, exact)
    return {name.removeprefix("gems.") for name in calls.handled if not name.endswith("backward")}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_training(family, dtype, batch):
    # In bf16, one token that rounding sends to another expert outweighs all other errors, on either side.
    # A GPU's rounding does that to this batch, so there every token goes to all four experts.
    has_no_choice = dtype == torch.bfloat16 and DEVICE.type != "cpu" and family in FOUR_EXPERTS
    options = {"num_experts_per_tok": 4} if has_no_choice else {}
    ops = follow(shaken(build(family, dtype, **options)), batch)
    left_to_fla = {"gated_delta_rule"} if DEVICE.type != "cpu" and "fla" in sys.modules else set()
    assert ops == FAMILIES[family] - left_to_fla


@pytest.mark.parametrize("family", FAMILIES)
def test_generation(family, batch):
    stock = shaken(build(family)).eval()
    options = {
        "max_new_tokens": 3,
        "do_sample": False,
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    with gems.record() as calls:
        ours = patched(stock).generate(batch["input_ids"][1:2], **options).logits
    assert calls.handled
    torch.testing.assert_close(ours, stock.generate(batch["input_ids"][1:2], **options).logits)


def test_the_routers_own_loss_is_added(batch):
    stock = build("Mixtral", output_router_logits=True, router_aux_loss_coef=0.5)
    assert follow(stock, batch) == FAMILIES["Mixtral"]


SIZES = {"hidden_size": 64, "intermediate_size": 112, "num_hidden_layers": 2, "num_attention_heads": 4}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_encoders(dtype, batch):
    dropout = {"hidden_dropout_prob": 0.1 * (dtype == torch.float32), "attention_probs_dropout_prob": 0.0}
    bert = hf.BertForMaskedLM(hf.BertConfig(vocab_size=VOCABULARY, **SIZES, **dropout))
    assert follow(shaken(bert.to(DEVICE, dtype)), batch) == {"add_layer_norm"}
    vit = hf.ViTForImageClassification(hf.ViTConfig(image_size=32, patch_size=8, **SIZES, **dropout))
    images = {"pixel_values": make(3, 3, 32, 32, dtype=dtype), "labels": make.index(2, 3)}
    assert follow(shaken(vit.to(DEVICE, dtype)), images) == {"add_layer_norm"}


def test_the_language_part_of_a_multimodal_model(batch):
    vision = hf.CLIPVisionConfig(image_size=16, patch_size=8, **SIZES)
    config = hf.LlavaConfig(vision_config=vision, text_config=small_config("Qwen3"), image_token_index=3)
    tokens = batch["input_ids"].clamp(min=4)
    tokens[:, :4] = 3
    inputs = batch | {"input_ids": tokens, "pixel_values": make(3, 3, 16, 16)}
    assert follow(hf.LlavaForConditionalGeneration(config).to(DEVICE), inputs) == FAMILIES["Qwen3"]


# Whichever of these a config has is made small.
SMALL = SIZES | {
    "vocab_size": VOCABULARY, "num_key_value_heads": 4, "head_dim": 16, "moe_intermediate_size": 32,
    "num_experts": 4, "num_local_experts": 4, "n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 1,
    "topk_group": 1, "first_k_dense_replace": 1, "shared_expert_intermediate_size": 32, "q_lora_rank": 24,
    "kv_lora_rank": 16, "qk_rope_head_dim": 16, "qk_nope_head_dim": 16, "v_head_dim": 16, "pad_token_id": 0,
    "d_model": 64, "n_embd": 64, "n_head": 4, "n_layer": 2, "num_layers": 2, "ffn_dim": 112, "rotary_dim": 8,
    "decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 112, "ffn_hidden_size": 112,
    "vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 8,
}  # fmt: skip
MOST_PARAMETERS = 20_000_000


def small_model(kind):
    cls = type(default := hf.AutoConfig.for_model(kind).get_text_config())
    config = cls(**{name: size for name, size in SMALL.items() if name in default.to_dict()})
    with torch.device("meta"):
        count = hf.AutoModelForCausalLM.from_config(config).num_parameters()
    if count > MOST_PARAMETERS:
        raise ValueError(f"{count} parameters")
    torch.manual_seed(0)
    return shaken(hf.AutoModelForCausalLM.from_config(config, dtype=torch.float32).to(DEVICE).train())


@pytest.mark.full
@pytest.mark.parametrize("kind", MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
def test_every_causal_model_is_followed_or_warned_about(kind, batch):
    batch |= {"use_cache": False}  # Two layers of a hybrid may have no attention, which its cache needs.
    try:
        stock = small_model(kind)
        assert loss_and_gradients(copy.deepcopy(stock), **batch)[0].isfinite()
    except Exception as error:
        pytest.skip(f"stock does not train from a small config: {error}"[:200])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ran = follow(stock, batch)
    assert bool(ran) != any("gems.patch changed nothing" in str(each.message) for each in caught)
