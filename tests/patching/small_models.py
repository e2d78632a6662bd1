"""Small models from transformers, with random weights."""

import copy

import torch
import transformers as hf

import gems

from ..support import DEVICE, make

VOCABULARY = 211
_MIXTURE = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 16,
    "linear_value_head_dim": 24, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
}  # fmt: skip
_OWN_OPTIONS = {
    "Qwen3Moe": _MIXTURE | {"num_experts": 4},
    "Qwen3Next": _MIXTURE | _HYBRID | {"num_experts": 4, "shared_expert_intermediate_size": 32},
    "Qwen3_5Text": _HYBRID,
    "Mixtral": {"num_local_experts": 4},
    "Gemma2": {"final_logit_softcapping": 3.0, "sliding_window": 5},
    "Gemma3Text": {"sliding_window": 5},
    "Granite": {"logits_scaling": 4.0, "residual_multiplier": 0.5},
    "SmolLM3": {"no_rope_layer_interval": 2},
    "GptOss": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "DeepseekV3": _MIXTURE | {
        "n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "q_lora_rank": 24,
        "kv_lora_rank": 16, "qk_rope_head_dim": 16, "qk_nope_head_dim": 8, "v_head_dim": 12,
        "num_key_value_heads": 4,
    },
}  # fmt: skip


def small_config(family="Llama", **options):
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"bos_token_id": 1, "eos_token_id": 2}
    if family == "GPT2":
        sizes |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    else:
        sizes |= {
            "intermediate_size": 112,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "initializer_range": 0.1,
        }
    if family in ("Phi3", "SmolLM3"):
        sizes["pad_token_id"] = 0
    return getattr(hf, f"{family}Config")(**sizes | _OWN_OPTIONS.get(family, {}) | options)


def build(family="Llama", dtype=torch.float32, **options):
    torch.manual_seed(0)
    return (
        hf.AutoModelForCausalLM.from_config(small_config(family, **options), dtype=dtype).to(DEVICE).train()
    )


def shaken(model):
    """Biases start at 0, and norms' weights all alike."""
    for parameter in model.parameters():
        parameter.data += make(*parameter.shape).to(parameter.dtype) / 100
    return model


def make_batch():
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
