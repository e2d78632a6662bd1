"""The headline's models: well-known configurations with random weights, in their usual dtypes.

Dropout is off in training, so that each side's loss can be checked against stock's.
"""

from functools import partial

import torch
import torch.nn.functional as F

from ..case import FLOAT32, Model, PerDevice, Shapes, at_least
from ..workloads import CHECKED_TOKENS, Generation, Inference, TensorsOnly, Training
from .models import BFLOAT16, LLAMA_1B, SMOLLM2, gpt2_training, llama, prefill

MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
WHISPER_BASE = {
    "d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8, "encoder_ffn_dim": 2048,
    "decoder_layers": 6, "decoder_attention_heads": 8, "decoder_ffn_dim": 2048,
}  # fmt: skip
# Stable Diffusion 1.5 on a GPU; on a CPU the same blocks, at 0.4 of the width.
UNET_WIDTHS = PerDevice((128, 256, 512, 512), (320, 640, 1280, 1280))
LANGUAGE_MODEL = PerDevice(SMOLLM2, LLAMA_1B)
TRAINERS_ADAMW = partial(torch.optim.AdamW, lr=5e-5, fused=True)  # the default of transformers' Trainer


def _embed(model, tokens, mask):
    """Mean pooling and normalising, as sentence-transformers does for MiniLM."""
    states = model(tokens, attention_mask=mask).last_hidden_state
    weights = mask.unsqueeze(-1).to(states.dtype)
    return F.normalize((states * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


def _hidden_states(model, *inputs):
    return model(*inputs).last_hidden_state


def _logits(model, *inputs):
    return model(*inputs).logits


def _padded_batch(vocabulary, batch, length):
    """Sentences of at least half this length, and their mask."""
    lengths = torch.linspace(length, (length + 1) // 2, batch).long()
    return torch.randint(vocabulary, (batch, length)), (torch.arange(length) < lengths[:, None]).long()


def embeddings(batch_count, device, dtype, batch, longest):
    """The batches' lengths are spread from an eighth of `longest` up to it."""
    from transformers import BertConfig, BertModel

    lengths = torch.linspace(max(longest // 8, 2), longest, batch_count).long().tolist()
    with device:
        model = BertModel(BertConfig(**MINILM), add_pooling_layer=False).to(dtype)
        batches = [_padded_batch(model.config.vocab_size, batch, length) for length in lengths]
    return Inference(TensorsOnly(model, _embed), batches)


def bert(device, dtype, batch, length):
    from transformers import BertConfig, BertModel

    with device:
        model = BertModel(BertConfig(), add_pooling_layer=False).to(dtype)
        batches = [_padded_batch(model.config.vocab_size, batch, length)]
    return Inference(TensorsOnly(model, _hidden_states), batches)


def image_classifier(kind, device, dtype, batch, side):
    from transformers import AutoConfig, AutoModelForImageClassification

    config = AutoConfig.for_model(kind, image_size=side, num_labels=1000)
    with device:
        model = AutoModelForImageClassification.from_config(config, dtype=dtype)
        images = torch.randn(batch, 3, side, side, dtype=dtype)
    return Inference(TensorsOnly(model, _logits), [(images,)])


def mobilenet(device, dtype, batch, side):
    workload = image_classifier("mobilenet_v2", device, dtype, batch, side)
    # From transformers' initial weights the activations shrink to denormals, and then to zero.
    for module in workload.model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    return workload


def whisper(device, dtype, batch, length):
    """Encodes 30 seconds of sound, and scores a transcript of `length` tokens in one pass."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    def score(model, sound, tokens):
        return model(sound, decoder_input_ids=tokens, use_cache=False).logits

    config = WhisperConfig(**WHISPER_BASE)
    with device:
        model = WhisperForConditionalGeneration(config).to(dtype)
        sound = torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions, dtype=dtype)
        tokens = torch.randint(config.vocab_size, (batch, length))
    return Inference(TensorsOnly(model, score), [(sound, tokens)])


def unet(device, dtype, batch, side):
    """One denoising step of latents with this side, given a prompt of 77 tokens."""
    from diffusers import UNet2DConditionModel

    with device:
        model = UNet2DConditionModel(block_out_channels=UNET_WIDTHS.on(device), cross_attention_dim=768)
        latents, text = (torch.randn(batch, *size, dtype=dtype) for size in ((4, side, side), (77, 768)))
        timesteps = torch.full((batch,), 500)
    denoiser = TensorsOnly(model, lambda model, *inputs: model(*inputs).sample).to(dtype)
    return Inference(denoiser, [(latents, timesteps, text)])


def language_model_prefill(device, dtype, batch, length):
    return prefill(LANGUAGE_MODEL.on(device), device, dtype, batch, length)


def generation(device, dtype, batch, length, new_tokens):
    model = llama(LANGUAGE_MODEL.on(device) | {"max_position_embeddings": 8192}, device, dtype)
    script = torch.randint(model.config.vocab_size, (batch, length + CHECKED_TOKENS), device=device)
    return Generation(model, script, new_tokens)


def lora_training(device, dtype, batch, length):
    from peft import LoraConfig, get_peft_model

    model = llama(LANGUAGE_MODEL.on(device) | {"use_cache": False}, device, dtype)
    tokens = torch.randint(model.config.vocab_size, (batch, length), device=device)
    adapted = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))
    return Training(adapted, TRAINERS_ADAMW, tokens, tokens, autocast=dtype)


def bert_training(device, dtype, batch, length):
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    with device:
        model = BertForSequenceClassification(config)
        tokens, labels = torch.randint(1, config.vocab_size, (batch, length)), torch.randint(2, (batch,))
    return Training(model, TRAINERS_ADAMW, tokens, labels, autocast=dtype)


def headline(name, build, cpu_shape, gpu_shape, dtypes, **options):
    # On a GPU, even fp32 convolutions round their inputs to TF32.
    tolerance = PerDevice(5e-2, 5e-2) if dtypes is BFLOAT16 else PerDevice(5e-4, 2e-2)
    return Model(
        name, build, Shapes(cpu_shape, gpu_shape), at_least(None, None), dtypes, tolerance, **options
    )


exported = partial(headline, runtimes=("onnxruntime", "openvino"))
FLOAT16_ON_GPU = PerDevice("float32", "float16")
BFLOAT16_ON_GPU = PerDevice("float32", "bfloat16")

CASES = [
    exported("minilm_single", partial(embeddings, 16), "1x64", "1x64", FLOAT32),
    exported("minilm_batch", partial(embeddings, 3), "32x64", "32x128", FLOAT32),
    exported("bert", bert, "4x128", "32x128", FLOAT16_ON_GPU),
    exported("vit", partial(image_classifier, "vit"), "2x224", "32x224", FLOAT16_ON_GPU),
    exported("whisper", whisper, "1x32", "8x32", FLOAT16_ON_GPU),
    exported("resnet50_infer", partial(image_classifier, "resnet"), "4x224", "32x224", FLOAT32),
    exported("mobilenet_v2", mobilenet, "8x224", "32x224", FLOAT32),
    exported("unet", unet, "2x32", "2x64", FLOAT16_ON_GPU, needs=("diffusers",)),
    headline("prefill", language_model_prefill, "1x256", "1x2048", BFLOAT16),
    headline(
        "generate",
        generation,
        "1x32x256",
        "1x128x256",
        BFLOAT16,
        runtimes=("llama.cpp",),
        is_repeatable=False,
    ),
    headline("lora_train", lora_training, "2x128", "4x512", BFLOAT16_ON_GPU, needs=("transformers", "peft")),
    headline("bert_train", bert_training, "4x64", "32x128", BFLOAT16_ON_GPU),
    headline("gpt2_train", partial(gpt2_training, 12), "2x128", "8x512", BFLOAT16_ON_GPU),
]
