"""Whole models, built from their configurations with random weights. Shapes are batch x length, or x side."""

import copy
from functools import partial

import torch

from examples import train

from ..case import FLOAT32, Model, PerDevice, Shapes, at_least

DECODED_TOKENS = 8
BFLOAT16 = PerDevice("bfloat16", "bfloat16")
SMOLLM2 = {
    "vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
    "num_attention_heads": 9, "num_key_value_heads": 3,
}  # fmt: skip
LLAMA_1B = {
    "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16,
    "num_attention_heads": 32, "num_key_value_heads": 8,
}  # fmt: skip


def demo(device, dtype, batch, length):
    return partial(train.make_step, device, steps=1000)


def gpt2_training(layers, device, dtype, batch, length):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=layers, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, use_cache=False)
    with device:
        model, tokens = GPT2LMHeadModel(config), torch.randint(config.vocab_size, (batch, length))
    model.loss_type = "ForCausalLM"
    return partial(_training, model, partial(torch.optim.AdamW, lr=1e-4), dtype, tokens, labels=tokens)


def resnet50_training(device, dtype, batch, side):
    from transformers import ResNetConfig, ResNetForImageClassification

    with device:
        model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
        images, labels = torch.randn(batch, 3, side, side), torch.randint(1000, (batch,))
    return partial(_training, model, partial(torch.optim.SGD, lr=1e-4, momentum=0.9), dtype, images, labels)


def llama_training(sizes, device, dtype, batch, length):
    """The weights and the optimiser's state have this dtype too."""
    model = _llama(sizes | {"use_cache": False}, device, dtype)
    tokens = torch.randint(sizes["vocab_size"], (batch, length), device=device)
    return partial(_training, model, partial(torch.optim.AdamW, lr=1e-4), torch.float32, tokens, tokens)


def _copy(original, prepare):
    model = copy.deepcopy(original)
    if prepare:
        prepare(model)
    return model


def _training(original, make_optimizer, dtype, inputs, labels, prepare=None):
    """A 16-bit dtype means autocast."""
    model = _copy(original, prepare).train()
    optimizer = make_optimizer(model.parameters())

    def step():
        with torch.autocast(inputs.device.type, dtype, enabled=dtype != torch.float32):
            loss = model(inputs, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def _llama(sizes, device, dtype):
    from transformers import AutoModelForCausalLM, LlamaConfig

    with device:
        return AutoModelForCausalLM.from_config(
            LlamaConfig(**sizes, tie_word_embeddings=True), dtype=dtype
        ).eval()


def prefill(sizes, device, dtype, batch, length):
    model, tokens = (
        _llama(sizes, device, dtype),
        torch.randint(sizes["vocab_size"], (batch, length), device=device),
    )

    @torch.no_grad()
    def step(model):
        return model(tokens, logits_to_keep=1).logits

    return lambda: partial(step, copy.deepcopy(model))


def decoding(sizes, device, dtype, batch, length):
    """A step decodes DECODED_TOKENS tokens, one at a time, after a prompt of `length`."""
    from transformers import DynamicCache

    model = _llama(sizes, device, dtype)
    tokens = torch.randint(sizes["vocab_size"], (batch, length + DECODED_TOKENS), device=device)
    cache = DynamicCache(config=model.config)
    # The cache goes by position, since its keyword differs between versions of transformers.
    with torch.no_grad():
        model(tokens[:, :length], None, None, cache, logits_to_keep=1)
    assert cache.get_seq_length() == length

    @torch.no_grad()
    def step(model, cache):
        for token in tokens[:, length:].split(1, dim=1):
            logits = model(token, None, None, cache).logits
        cache.crop(-DECODED_TOKENS)
        return logits

    return lambda prepare=None: partial(step, _copy(model, prepare), copy.deepcopy(cache))


def on_cpu(shape):
    return Shapes(shape, "")


def on_gpu(shape):
    return Shapes("", shape)


DEMO_SHAPE = f"{train.BATCH}x{train.CONTEXT}"
DEMO = Model("demo", demo, Shapes(DEMO_SHAPE, DEMO_SHAPE), at_least(0.8, None), FLOAT32, 2e-4, quick=True)
FORCED_GPU = at_least(None, 0.65)
Patched = partial(Model, patched=True)

CASES = [
    DEMO,
    Model("distilgpt2", partial(gpt2_training, 6), on_cpu("4x128"), at_least(1.2), FLOAT32, 1e-4),
    Model("smollm2_prefill", partial(prefill, SMOLLM2), on_cpu("1x256"), at_least(4), BFLOAT16, 5e-2),
    Model("smollm2_decode", partial(decoding, SMOLLM2), on_cpu("1x32"), at_least(1.3), BFLOAT16, 5e-2),
    Model("gpt2", partial(gpt2_training, 12), on_gpu("8x512"), FORCED_GPU, BFLOAT16, 5e-3),
    Model("llama_decode", partial(decoding, LLAMA_1B), on_gpu("1x128"), FORCED_GPU, BFLOAT16, 5e-2),
    Model("resnet50", resnet50_training, on_gpu("32x224"), FORCED_GPU, BFLOAT16, 2e-2),
    Patched(
        "smollm2_decode_patched", partial(decoding, SMOLLM2), on_cpu("1x32"), at_least(1.8), BFLOAT16, 5e-2
    ),
    Patched(
        "smollm2_train_patched",
        partial(llama_training, SMOLLM2),
        on_cpu("4x128"),
        at_least(1.3),
        FLOAT32,
        1e-4,
    ),
    Patched(
        "llama_decode_patched",
        partial(decoding, LLAMA_1B),
        on_gpu("1x128"),
        at_least(None, 1.0),
        BFLOAT16,
        5e-2,
    ),
    Patched(
        "llama_train_patched",
        partial(llama_training, LLAMA_1B),
        on_gpu("4x2048"),
        at_least(None, 1.2),
        BFLOAT16,
        1e-2,
        memory_at_most=PerDevice(None, 0.6),
    ),
]
