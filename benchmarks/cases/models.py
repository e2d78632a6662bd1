"""Whole models, built from their configurations with random weights. Shapes are batch x length, or x side."""

from functools import partial

import torch

from examples import train

from ..case import FLOAT32, Model, PerDevice, Shapes, at_least
from ..workloads import DECODED_TOKENS, Decoding, Inference, StaticDecoding, Steps, TensorsOnly, Training

BFLOAT16 = PerDevice("bfloat16", "bfloat16")
SMOLLM2 = {
    "vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
    "num_attention_heads": 9, "num_key_value_heads": 3,
}  # fmt: skip
SMALL_LLAMA = {
    "vocab_size": 8192, "hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 6,
    "num_attention_heads": 8, "num_key_value_heads": 4,
}  # fmt: skip
LLAMA_1B = {
    "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16,
    "num_attention_heads": 32, "num_key_value_heads": 8,
}  # fmt: skip

# Qwen3-0.6B, Gemma 3's 270M, and four layers of Qwen3-30B-A3B with a quarter of its experts.
QWEN3 = {
    "model_type": "qwen3", "vocab_size": 151936, "hidden_size": 1024, "intermediate_size": 3072,
    "num_hidden_layers": 28, "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128,
}  # fmt: skip
GEMMA3 = {
    "model_type": "gemma3_text", "vocab_size": 262144, "hidden_size": 640, "intermediate_size": 2048,
    "num_hidden_layers": 18, "num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 256,
    "sliding_window": 512,
}  # fmt: skip
MIXTURE = {
    "model_type": "qwen3_moe", "vocab_size": 32000, "hidden_size": 2048, "moe_intermediate_size": 768,
    "num_hidden_layers": 4, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128,
    "num_experts": 32, "num_experts_per_tok": 8,
}  # fmt: skip
FAMILIES = {"qwen3": QWEN3, "gemma3": GEMMA3, "mixture": MIXTURE}


class Demo:
    """The demo builds its own model, in one shape and dtype."""

    def __init__(self, device, dtype, batch, length):
        self.device = device

    def steps(self, prepare=None):
        step = train.make_step(self.device, steps=1000)
        return Steps(step, step)


def gpt2_training(layers, device, dtype, batch, length):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=layers, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, use_cache=False)
    with device:
        model, tokens = GPT2LMHeadModel(config), torch.randint(config.vocab_size, (batch, length))
    model.loss_type = "ForCausalLM"
    return Training(model, partial(torch.optim.AdamW, lr=1e-4), tokens, tokens, autocast=dtype)


def _classifier_training(kind, device, dtype, batch, side, **settings):
    from transformers import AutoConfig, AutoModelForImageClassification

    with device:
        config = AutoConfig.for_model(kind, num_labels=1000, **settings)
        model = AutoModelForImageClassification.from_config(config)
        images, labels = torch.randn(batch, 3, side, side), torch.randint(1000, (batch,))
    return Training(model, partial(torch.optim.SGD, lr=1e-4, momentum=0.9), images, labels, autocast=dtype)


def resnet50_training(device, dtype, batch, side):
    return _classifier_training("resnet", device, dtype, batch, side)


def mobilenet_training(device, dtype, batch, side):
    return _classifier_training("mobilenet_v2", device, dtype, batch, side, classifier_dropout_prob=0.0)


def llama_training(sizes, device, dtype, batch, length):
    """The weights and the optimiser's state have this dtype too."""
    model = llama(sizes | {"use_cache": False}, device, dtype)
    tokens = torch.randint(sizes["vocab_size"], (batch, length), device=device)
    return Training(model, partial(torch.optim.AdamW, lr=1e-4), tokens, tokens)


def llama(sizes, device, dtype):
    """Or a relative, if `sizes` has a `model_type`."""
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(**{"model_type": "llama"} | sizes, tie_word_embeddings=True)
    with device:
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def prefill(sizes, device, dtype, batch, length):
    model = TensorsOnly(llama(sizes, device, dtype), lambda model, x: model(x, logits_to_keep=1).logits)
    return Inference(model, [(torch.randint(sizes["vocab_size"], (batch, length), device=device),)])


def decoding(sizes, device, dtype, batch, length):
    """After a prompt of `length`."""
    from transformers import DynamicCache

    model = llama(sizes, device, dtype)
    tokens = torch.randint(sizes["vocab_size"], (batch, length + DECODED_TOKENS), device=device)
    cache = DynamicCache(config=model.config)
    # The cache goes by position, since its keyword differs between versions of transformers.
    with torch.no_grad():
        model(tokens[:, :length], None, None, cache, logits_to_keep=1)
    assert cache.get_seq_length() == length
    return Decoding(model, tokens, cache)


def static_decoding(sizes, device, dtype, batch, cache_length, new_tokens):
    tokens = torch.randint(sizes["vocab_size"], (batch, new_tokens), device=device)
    return StaticDecoding(llama(sizes, device, dtype), tokens, cache_length)


def within(error):
    return PerDevice(error, error)


def on_cpu(shape):
    return Shapes(shape, "")


def on_gpu(shape):
    return Shapes("", shape)


DEMO_SHAPE = f"{train.BATCH}x{train.CONTEXT}"
DEMO = Model(
    "demo",
    Demo,
    Shapes(DEMO_SHAPE, DEMO_SHAPE),
    at_least(0.8, None),
    FLOAT32,
    within(2e-4),
    quick=True,
    needs=(),
)
FORCED_GPU = at_least(None, 0.65)
Patched = partial(Model, patched=True)

CASES = [
    DEMO,
    Model("distilgpt2", partial(gpt2_training, 6), on_cpu("4x128"), at_least(1.2), FLOAT32, within(1e-4)),
    Model("smollm2_prefill", partial(prefill, SMOLLM2), on_cpu("1x256"), at_least(4), BFLOAT16, within(5e-2)),
    Model(
        "smollm2_decode", partial(decoding, SMOLLM2), on_cpu("1x32"), at_least(1.3), BFLOAT16, within(5e-2)
    ),
    Model("gpt2", partial(gpt2_training, 12), on_gpu("8x512"), FORCED_GPU, BFLOAT16, within(5e-3)),
    Model("llama_decode", partial(decoding, LLAMA_1B), on_gpu("1x128"), FORCED_GPU, BFLOAT16, within(5e-2)),
    Model(
        "llama_decode_static",
        partial(static_decoding, LLAMA_1B),
        on_gpu("1x512x32"),
        FORCED_GPU,
        BFLOAT16,
        within(5e-2),
    ),
    Model("resnet50", resnet50_training, on_gpu("32x224"), FORCED_GPU, BFLOAT16, within(2e-2)),
    Model("resnet50_train", resnet50_training, on_cpu("4x224"), at_least(1.15), FLOAT32, within(1e-3)),
    Model("mobilenet_train", mobilenet_training, on_cpu("8x224"), at_least(1.15), FLOAT32, within(1e-3)),
    Model(
        "llama_train",
        partial(llama_training, SMALL_LLAMA),
        on_cpu("4x128"),
        at_least(1),
        FLOAT32,
        within(1e-4),
    ),
    Patched(
        "smollm2_decode_patched",
        partial(decoding, SMOLLM2),
        on_cpu("1x32"),
        at_least(1.8),
        BFLOAT16,
        within(5e-2),
    ),
    Patched(
        "smollm2_train_patched",
        partial(llama_training, SMOLLM2),
        on_cpu("4x128"),
        at_least(1.3),
        FLOAT32,
        within(1e-4),
    ),
    Patched(
        "llama_decode_patched",
        partial(decoding, LLAMA_1B),
        on_gpu("1x128"),
        at_least(None, 1.0),
        BFLOAT16,
        within(5e-2),
    ),
    Patched(
        "llama_train_patched",
        partial(llama_training, LLAMA_1B),
        on_gpu("4x2048"),
        at_least(None, 1.2),
        BFLOAT16,
        within(1e-2),
        memory_at_most=PerDevice(None, 0.6),
    ),
    *(
        Patched(
            f"{name}_decode_patched",
            partial(decoding, sizes),
            on_cpu("1x32"),
            at_least(1.8),
            BFLOAT16,
            within(5e-2),
        )
        for name, sizes in FAMILIES.items()
    ),
    *(
        Patched(
            f"{name}_train_patched",
            partial(llama_training, sizes),
            on_gpu("4x2048"),
            at_least(None, 1.25),
            BFLOAT16,
            within(1e-2),
        )
        for name, sizes in FAMILIES.items()
    ),
]
