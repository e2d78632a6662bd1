"""Trains a small GPT on Python's language reference, with gems and then with stock torch.

The model is plain PyTorch. All that gems needs is `import gems; gems.enable()`.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import nn

import gems

VOCABULARY, CONTEXT, WIDTH, HEADS, LAYERS, BATCH = 256, 128, 128, 4, 4, 12


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    """Predicts the next byte."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.empty(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))
        for embedding in (self.tokens.weight, self.positions):
            nn.init.normal_(embedding, std=0.1)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.tokens(tokens) + self.positions[: tokens.shape[1]]))


def make_step(device: torch.device | str, steps: int) -> Callable[[], torch.Tensor]:
    """A fresh model's training step, which returns the loss. Weights and batches are the same every time."""
    torch.manual_seed(0)
    model = GPT().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    text = torch.frombuffer(bytearray("\n".join(topics.values()).encode()), dtype=torch.uint8)
    windows = text.to(device, torch.int64).unfold(0, CONTEXT + 1, CONTEXT)
    batches = iter(torch.randint(len(windows), (steps, BATCH)).to(device))

    def step() -> torch.Tensor:
        batch = windows[next(batches)]
        loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def train(name: str, step: Callable[[], torch.Tensor], steps: int) -> str:
    """Shows progress, and returns a row for the closing table."""
    seconds = []
    for number in range(1, steps + 1):
        start = time.perf_counter()
        loss = step().item()
        seconds.append(time.perf_counter() - start)
        if number in (1, steps) or number % 10 == 0:
            print(
                f"{name}  step {number:>3}/{steps}  loss {loss:.4f}  {1e3 * seconds[-1]:6.0f} ms", flush=True
            )
    return f"{name}{loss:>12.4f}{1e3 * statistics.median(seconds):>11.1f} ms{seconds[0]:>12.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--force", action="store_true", help="use gems even where stock torch is faster")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")

    # gems has a random generator of its own, so both models are made before it is enabled.
    with_gems, with_stock = (make_step(gems.device(), arguments.steps + 1) for _ in range(2))
    print(f"Training on {gems.device()}. The first step compiles kernels, once.")

    gems.enable(force=arguments.force)
    gems_row = train("gems ", with_gems, arguments.steps)
    with gems.coverage() as calls:
        with_gems()
    gems.disable()
    stock_row = train("stock", with_stock, arguments.steps)

    print(f"\n{'final loss':>17}{'median step':>14}{'first step':>14}\n{gems_row}\n{stock_row}")
    mode = "gems.enable(force=True)" if arguments.force else "plain gems.enable()"
    print(f"\nIn one step under {mode}, {calls.summary()}.")
    if not arguments.force:
        print(
            "The calls that gems would not speed up stay with torch. --force gives it all that it can serve."
        )


if __name__ == "__main__":
    main()
