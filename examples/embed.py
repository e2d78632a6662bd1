"""Ranks sentences by their likeness to the first, with MiniLM compiled by gems.

Needs the `models` extra; downloads 90 MB once.
"""

import argparse
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

import gems

SENTENCES = [
    "How do I make my model run faster?",
    "The soup needs a little more salt.",
    "Fusing operators speeds up a neural network.",
    "Our train leaves from platform four at noon.",
]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder"
    )
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModel.from_pretrained(arguments.model).to(gems.device())
    texts = [tokenizer(each, truncation=True, return_tensors="pt") for each in arguments.sentences]

    def embed(tokens: torch.Tensor) -> torch.Tensor:
        return F.normalize(model(tokens).last_hidden_state.mean(1))

    def embed_all(function: Callable[[torch.Tensor], torch.Tensor]) -> tuple[torch.Tensor, float]:
        for _ in range(3):  # The first rounds compile, and warm the caches.
            start = time.perf_counter()
            vectors = torch.cat([function(each["input_ids"].to(model.device)) for each in texts]).cpu()
        return vectors, len(texts) / (time.perf_counter() - start)

    vectors, rate = embed_all(torch.compile(embed, backend="gems", options={"freeze": True}))
    stock_vectors, stock_rate = embed_all(embed)

    likeness = (vectors @ vectors[0]).tolist()
    for score, sentence in sorted(zip(likeness, arguments.sentences, strict=True), reverse=True):
        print(f"{score:5.2f}  {sentence}")
    print(f"\ngems {rate:.0f} sentences a second, stock torch {stock_rate:.0f}")
    print(f"The largest difference from stock's vectors is {(vectors - stock_vectors).abs().max():.1e}.")


if __name__ == "__main__":
    main()
