"""`python -m benchmarks.dispatch`: what a call costs beside its kernel, as gems' time over stock's.

gems and stock take turns, and a row is the median of the rounds' ratios. Work with shapes that never repeat
gets new ones in every round, the same for both sides. Its first rounds are left out, since they compile
kernels; any plan that is made later counts.
"""

import argparse
import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import gems

DEVICE = gems.device()
ROUNDS, WARM_UP_ROUNDS = 15, 5
CALLS_IN_A_ROUND, SHAPES_IN_A_ROUND = 2000, 12

Work = Callable[[], Any]


class Row(NamedTuple):
    name: str
    force: bool
    rounds: Iterator[Work]  # Each is run on both sides.
    calls: int  # In a round.
    is_served: bool = True


def _normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE)


def tiny_calls() -> Iterator[Row]:
    x, y, weight = _normal(4, 8), _normal(4, 8), _normal(8, 8)
    z, complex_weight = x.to(torch.complex64), weight.to(torch.complex64)
    calls = {
        "add": partial(torch.add, x, y),
        "mul by a scalar": partial(torch.mul, x, 2.0),
        "sum": partial(torch.sum, x),
        "softmax": partial(torch.softmax, x, -1),
        "mm": partial(torch.mm, x, weight),
        "declined add": partial(torch.add, z, z),
        "declined mm": partial(torch.mm, z, complex_weight),
    }

    def repeat(call: Work) -> None:
        for _ in range(CALLS_IN_A_ROUND):
            call()

    for name, call in calls.items():
        rounds = itertools.repeat(partial(repeat, call))
        yield Row(f"tiny {name}", True, rounds, CALLS_IN_A_ROUND, is_served="declined" not in name)


def _variable_length_batches() -> Callable[[int], Work]:
    layer = torch.nn.TransformerEncoderLayer(128, 4, 256, 0.0, batch_first=True, device=DEVICE)

    def step(x: torch.Tensor) -> None:
        layer(x).sum().backward()

    return lambda size: partial(step, _normal(1 + size % 8, 8 + size // 8 % 120, 128))


def _experts() -> Callable[[int], Work]:
    weights = [(_normal(256, 128), _normal(128, 256)) for _ in range(8)]

    def step(x: torch.Tensor, choices: list[torch.Tensor]) -> None:
        out = torch.zeros_like(x)
        for rows, (up, down) in zip(choices, weights, strict=True):
            out.index_add_(0, rows, F.linear(F.silu(F.linear(x[rows], up)), down))

    def make(size: int) -> Work:
        chosen = torch.randint(len(weights), (size,), device=DEVICE)
        return partial(step, _normal(size, 128), [(chosen == k).nonzero()[:, 0] for k in range(len(weights))])

    return make


def _masks() -> Callable[[int], Work]:
    def step(x: torch.Tensor) -> None:
        kept = x[x[:, 0] > 0]
        kept.softmax(-1).cumsum(-1).argmax(-1), kept.var(0), torch.where(kept > 1, kept, 0.0).sum()

    return lambda size: partial(step, _normal(size, 64))


def _graph_network() -> Callable[[int], Work]:
    layers = [torch.nn.Linear(64, 64, device=DEVICE) for _ in range(3)]

    def step(x: torch.Tensor, sources: torch.Tensor, targets: torch.Tensor) -> None:
        for layer in layers:
            messages = torch.zeros_like(x).index_add_(0, targets, layer(x).index_select(0, sources))
            x = F.layer_norm(x + messages, [64]).relu()
        x.mean().backward()

    return lambda size: partial(
        step, _normal(size, 64), *torch.randint(size, (2, 5 * size + 3), device=DEVICE)
    )


def changing_shapes() -> Iterator[Row]:
    def rounds(make: Callable[[int], Work]) -> Iterator[Work]:
        sizes = random.Random(0).sample(range(40, 1000), (WARM_UP_ROUNDS + ROUNDS) * SHAPES_IN_A_ROUND)
        for start in range(0, len(sizes), SHAPES_IN_A_ROUND):
            steps = list(map(make, sizes[start : start + SHAPES_IN_A_ROUND]))
            yield lambda steps=steps: [step() for step in steps]  # type: ignore[misc]

    for workload in (_variable_length_batches, _experts, _masks, _graph_network):
        name = workload.__name__[1:].replace("_", " ")
        yield Row(f"new shapes: {name}", False, rounds(workload()), SHAPES_IN_A_ROUND)


def two_threads() -> Iterator[Row]:
    """Each multiplies on one core. If a call held the GIL, they would take turns."""

    def multiply(x: torch.Tensor) -> None:
        torch.set_num_threads(1)
        for _ in range(4):
            x @ x

    def side_by_side(x: torch.Tensor) -> None:
        list(pool.map(multiply, [x, x]))

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(2) as pool:
        for name, x in (("served", _normal(512, 512)), ("declined", _normal(256, 256).to(torch.complex64))):
            yield Row(
                f"two threads: {name} mm",
                True,
                itertools.repeat(partial(side_by_side, x)),
                4,
                name == "served",
            )
    torch.set_num_threads(threads)


def _seconds(work: Work) -> float:
    """On a GPU, the host's time."""
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    torch.get_device_module(DEVICE).synchronize()
    return seconds


def measure(row: Row) -> tuple[float, float]:
    """Stock's seconds a call, and gems' time over that."""
    stock, ours = [], []
    for turn, work in enumerate(itertools.islice(row.rounds, WARM_UP_ROUNDS + ROUNDS)):
        for times in (stock, ours) if turn % 2 else (ours, stock):
            with gems.use_gems(force=row.force) if times is ours else nullcontext():
                times.append(_seconds(work))
    with gems.use_gems(force=row.force), gems.record() as calls:
        work()
    if row.force and not (calls.handled if row.is_served else calls.fallbacks):
        raise SystemExit(f"{row.name} did not go as its name says: {calls}")
    pairs = list(zip(stock, ours, strict=True))[WARM_UP_ROUNDS:]
    return statistics.median(a for a, _ in pairs) / row.calls, statistics.median(b / a for a, b in pairs)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{'case':<38}{'mode':<8}{'stock, us':>10}{'gems over stock':>17}")
    for row in itertools.chain(
        tiny_calls(), changing_shapes(), two_threads() if DEVICE.type == "cpu" else ()
    ):
        seconds, ratio = measure(row)
        print(
            f"{row.name:<38}{'force' if row.force else 'plain':<8}{seconds * 1e6:>10.1f}{ratio:>17.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
