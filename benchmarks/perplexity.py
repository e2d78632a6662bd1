"""`python -m benchmarks.perplexity MODEL`: what `gems.quantize` costs a language model on the demo's text."""

import argparse
import copy
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
import transformers

import gems

WINDOWS, LENGTH = 8, 512
FEW_ROWS = 8  # As few as a CPU multiplies by int4 weights with int8 activations.


@torch.no_grad()
def perplexity(model: torch.nn.Module, windows: torch.Tensor, tokens_at_a_time: int = LENGTH) -> float:
    losses = []
    for window in windows:
        cache = transformers.DynamicCache(config=model.config)
        parts = window[None].split(tokens_at_a_time, 1)
        logits = torch.cat([model(part, past_key_values=cache).logits[0] for part in parts])
        losses.append(F.cross_entropy(logits[:-1], window[1:]))
    return float(torch.stack(losses).mean().exp())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    name = parser.parse_args().model
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(name)("\n".join(topics.values()), verbose=False)
    windows = torch.tensor(tokens.input_ids).unfold(0, LENGTH, LENGTH)
    windows = windows[torch.linspace(0, len(windows) - 1, WINDOWS).long()]

    exact = perplexity(original, windows)
    print(f"fp32: {exact:.3f}", flush=True)
    for format, tokens_at_a_time in (("int8", LENGTH), ("int4", LENGTH), ("int4", FEW_ROWS)):
        model = copy.deepcopy(original)
        report = gems.quantize(model, format)
        ratio = perplexity(model, windows, tokens_at_a_time) / exact
        print(f"{format}, {tokens_at_a_time} tokens at a time: {ratio:.3f} of that. {report}", flush=True)


if __name__ == "__main__":
    main()
