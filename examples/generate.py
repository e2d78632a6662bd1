"""Answers a prompt with SmolLM2-135M-Instruct on gems. Needs the `models` extra; downloads 270 MB once."""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import gems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="What is a compiler?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    parser.add_argument("--tokens", type=int, default=48, help="the most tokens to generate")
    parser.add_argument("--sample", action="store_true", help="sample, instead of taking the likeliest token")
    parser.add_argument("--force", action="store_true", help="use gems even where stock torch is faster")
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1")

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=getattr(torch, arguments.dtype))
    model.to(gems.device())
    chat = [{"role": "user", "content": arguments.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    prompt = prompt.to(model.device)

    def generate(tokens: int, streamer: TextStreamer | None = None) -> tuple[list[int], float]:
        start = time.perf_counter()
        text = model.generate(**prompt, max_new_tokens=tokens, do_sample=arguments.sample, streamer=streamer)
        answer = text[0, prompt["input_ids"].shape[1] :].tolist()
        return answer, len(answer) / (time.perf_counter() - start)

    gems.enable(force=arguments.force)
    with gems.coverage() as calls:  # this also compiles the kernels
        generate(2)
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    answer, rate = generate(arguments.tokens, streamer)
    gems.disable()
    generate(2)
    stock_answer, stock_rate = generate(arguments.tokens)

    print(f"\ngems {rate:.1f} tokens/s, stock torch {stock_rate:.1f} tokens/s")
    if not arguments.sample:
        print(
            "The tokens are stock torch's." if answer == stock_answer else "The tokens differ from stock's."
        )
    print(f"For the first two tokens, {calls.summary()}.")


if __name__ == "__main__":
    main()
