"""Small models from transformers, with dropout off, and a batch for each."""

import torch
import transformers as hf

VOCABULARY = 211


def _tokens(length=24):
    return torch.randint(3, VOCABULARY, (3, length))


def _padded_text():
    tokens, mask = _tokens(), torch.ones(3, 24, dtype=torch.int64)
    mask[0, 17:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.masked_fill(mask == 0, -100)}


def _images():
    return {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.randint(5, (4,))}


def gpt2():
    config = hf.GPT2Config(
        vocab_size=VOCABULARY, n_positions=64, n_embd=64, n_layer=2, n_head=4, bos_token_id=1, eos_token_id=2,
        resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0,
    )  # fmt: skip
    tokens = _tokens()
    return hf.GPT2LMHeadModel(config), {"input_ids": tokens, "labels": tokens}


def llama():
    config = hf.LlamaConfig(
        vocab_size=VOCABULARY, hidden_size=64, intermediate_size=112, num_hidden_layers=2,
        num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=64,
    )  # fmt: skip
    return hf.LlamaForCausalLM(config), _padded_text()


def bert():
    config = hf.BertConfig(
        vocab_size=VOCABULARY, hidden_size=64, intermediate_size=112, num_hidden_layers=2,
        num_attention_heads=4, max_position_embeddings=64,
        hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0,
    )  # fmt: skip
    return hf.BertForMaskedLM(config), _padded_text()


def t5():
    config = hf.T5Config(
        vocab_size=VOCABULARY, d_model=64, d_kv=16, d_ff=112, num_layers=2, num_heads=4, dropout_rate=0.0,
        decoder_start_token_id=0,
    )  # fmt: skip
    return hf.T5ForConditionalGeneration(config), _padded_text() | {"labels": _tokens(11)}


def resnet():
    config = hf.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[1, 2], num_labels=5)
    return hf.ResNetForImageClassification(config), _images()


def vit():
    config = hf.ViTConfig(
        hidden_size=64, intermediate_size=112, num_hidden_layers=2, num_attention_heads=4,
        image_size=32, patch_size=8, num_labels=5,
    )  # fmt: skip
    return hf.ViTForImageClassification(config), _images()


def build(recipe, device, dtype=torch.float32):
    """The same weights and batch every time."""
    torch.manual_seed(0)
    model, batch = recipe()
    batch = {
        name: each.to(device, dtype if each.is_floating_point() else None) for name, each in batch.items()
    }
    return model.to(device, dtype), batch
