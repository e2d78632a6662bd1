"""A workload's steps in other runtimes on the CPU, with torch's weights, dtype and number of threads."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .workloads import CHECKED_TOKENS, Generation, Inference, Steps


def onnxruntime_steps(workload: Inference) -> Steps:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(_exported(workload), options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]

    def forward(*inputs: Tensor) -> Tensor:
        feed = {name: each.numpy() for name, each in zip(names, inputs, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    return workload.steps_of(forward)


def openvino_steps(workload: Inference) -> Steps:
    import openvino

    options = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",  # Unasked, it computes in bf16 where the CPU can.
        "ENABLE_HYPER_THREADING": True,  # Or it may use only half of those threads.
        "ENABLE_CPU_PINNING": False,  # It would pin the thread that stock torch runs on too.
    }
    core = openvino.Core()
    compiled = core.compile_model(core.read_model(_exported(workload)), "CPU", options)
    return workload.steps_of(lambda *inputs: torch.from_numpy(compiled([x.numpy() for x in inputs])[0]))


def _exported(workload: Inference) -> bytes:
    """As ONNX. Only the sizes that differ between the batches are left open."""
    first, last = workload.batches[0], workload.batches[-1]
    open_sizes = tuple(
        {dim: torch.export.Dim.DYNAMIC for dim in range(a.ndim) if a.shape[dim] != b.shape[dim]}
        for a, b in zip(first, last, strict=True)
    )
    program = torch.onnx.export(workload.model.eval(), last, dynamic_shapes=(open_sizes,), verbose=False)
    return program.model_proto.SerializeToString()


def llama_cpp_steps(workload: Generation, quantized: str | None = None) -> Steps:
    import llama_cpp

    config, threads = workload.model.config, torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        _write_gguf(workload.model, path, quantized)
        llama = llama_cpp.Llama(
            str(path), n_ctx=config.max_position_embeddings, n_threads=threads, n_threads_batch=threads,
            flash_attn=True, verbose=False,
        )  # fmt: skip
    prompts, (script,) = workload.prompts(), workload.script.tolist()

    def logits_after(tokens: list[int]) -> np.ndarray:
        llama.eval(tokens)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llama.ctx, -1), (config.vocab_size,))

    def checked() -> Tensor:
        llama.reset()
        pieces = [script[:-CHECKED_TOKENS], *([token] for token in script[-CHECKED_TOKENS:-1])]
        return torch.stack([torch.tensor(logits_after(piece))[None] for piece in pieces])

    def timed() -> None:
        llama.reset()
        (tokens,) = next(prompts).tolist()
        for _ in range(workload.new_tokens):
            tokens = [int(logits_after(tokens).argmax())]

    return Steps(checked, timed)


def _write_gguf(model: Any, path: Path, quantized: str | None) -> None:
    """A Llama with tied embeddings, and no tokenizer. As in gems, int4 leaves the output layer in int8."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight, its_name = parameter.detach(), names.get_name(name, try_suffixes=[".weight"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates a head's two halves against each other, and llama.cpp its adjacent pairs.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        if weight.ndim == 1:
            writer.add_tensor(its_name, weight.float().numpy())
        else:
            is_int4 = quantized == "int4" and "embed_tokens" not in name
            format = gguf.GGMLQuantizationType["Q4_0" if is_int4 else "Q8_0" if quantized else "BF16"]
            writer.add_tensor(its_name, gguf.quantize(weight.float().numpy(), format), raw_dtype=format)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
