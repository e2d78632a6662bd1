"""Chats with a quantised SmolLM2-135M-Instruct, compiled by gems. Type a message, or end with Ctrl-D.

Needs the `models` extra; downloads 270 MB once.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, TextStreamer

import gems


def greedy_tokens(model: Any, decode: Callable[..., Any], prompt: torch.Tensor) -> Iterator[torch.Tensor]:
    """The prompt runs eagerly, since it is one call. Each later token is a call of the compiled model."""
    cache, forward, tokens = DynamicCache(), model, prompt
    while True:
        # The cache goes by position, since its keyword differs between versions of transformers.
        tokens = forward(tokens, None, None, cache, logits_to_keep=1).logits.argmax(-1)
        forward = decode
        yield tokens


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--format", choices=("int8", "int4"), default="int8")
    parser.add_argument("--tokens", type=int, default=200, help="the most tokens in an answer")
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1")

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(gems.device())
    gems.quantize(model, arguments.format)
    decode = torch.compile(model, backend="gems")

    print("Compiling ...", file=sys.stderr)
    warm_up = greedy_tokens(model, decode, torch.zeros(1, 8, dtype=torch.int64, device=model.device))
    for _ in range(3):  # Dynamo traces one length, and then once more for all others.
        next(warm_up)
    # The model no longer changes, so Dynamo need not check all of it before each token.
    torch.compiler.set_stance(skip_guard_eval_unsafe=True)

    chat = []
    print("> ", end="", flush=True)
    for line in sys.stdin:
        chat.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        streamer, answer, times = TextStreamer(tokenizer, skip_special_tokens=True), [], []
        for token in greedy_tokens(model, decode, prompt["input_ids"].to(model.device)):
            streamer.put(token.cpu())
            answer.append(token.item())
            times.append(time.perf_counter())
            if answer[-1] == tokenizer.eos_token_id or len(answer) == arguments.tokens:
                break
        streamer.end()
        if len(times) > 1:
            print(f"[{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second]")
        chat.append({"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)})
        print("> ", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
