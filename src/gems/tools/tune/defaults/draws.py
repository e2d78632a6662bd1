"""Seeded random shapes and tensors: half of them as models have them, the rest odd, narrow or tiny."""

import math
import random
from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")

_POOL_SIZE = 1 << 20


class Draw:
    def __init__(self, seed: str, dtype: torch.dtype, device: torch.device, threads: int) -> None:
        self.random, self.dtype, self.device = random.Random(seed), dtype, device
        # A call may take about ten milliseconds. Larger ones are judged by the largest that were timed.
        if device.type == "cpu":
            self.most_elements = (1 << 23) * (2 if threads >= 8 else 1)
            self.most_products = (1 << 29) * math.sqrt(threads)
        else:
            self.most_elements, self.most_products = 1 << 27, 1 << 37
        self.is_like_a_model = self.chance(0.55)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def choice(self, options: Sequence[T]) -> T:
        return self.random.choice(options)

    def size(self, least: float, most: float) -> int:
        """Each order of magnitude is as likely as the next."""
        return int(math.exp(self.random.uniform(math.log(least), math.log(max(least, most) + 1))))

    def width(self, most: float = 4096) -> int:
        """The length of a row, or a count of channels."""
        if not self.is_like_a_model or most < 64:
            return self.size(1, most)
        size = self.size(32, most)
        return size - size % (64 if size >= 128 else 16)

    def elements(self, cost: float = 1) -> int:
        """`cost` is the op's time for an element, over that of a copy."""
        most = self.most_elements / cost
        return self.size(most / 256 if self.chance(0.4) else 8, most)

    def products(self) -> int:
        return self.size(self.most_products / 64 if self.chance(0.55) else 64, self.most_products)

    def matrix(self, cost: float = 1) -> tuple[int, int]:
        elements = self.elements(cost)
        width = self.width(min(elements, 200_000 if self.chance(0.25) else 4096))
        return max(elements // width, 1), width

    def images(self, elements: int) -> tuple[int, int, int, int]:
        channels = self.width(min(elements, 2048))
        most_side = min(math.isqrt(elements // channels), 256)
        side = self.size(min(7 if self.is_like_a_model else 1, most_side) or 1, most_side)
        return max(min(elements // (channels * side * side), 256), 1), channels, side, side

    def tensor(self, *shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        """Normal numbers. Repeating a pool of them is many times faster than drawing each."""
        pool, count = _pool(dtype or self.dtype, self.device), math.prod(shape)
        tensor = pool.new_empty(shape)
        for piece in tensor.view(-1).split(_POOL_SIZE) if count else ():
            piece.copy_(pool[: len(piece)])
        return tensor

    def strided(self, rows: int, width: int) -> torch.Tensor:
        """A matrix that is mostly contiguous, and sometimes a slice or a transpose."""
        if self.chance(0.7):
            return self.tensor(rows, width)
        return self.tensor(rows, 2 * width)[:, :width] if self.chance(0.6) else self.tensor(width, rows).T

    def image_tensor(self, *shape: int) -> torch.Tensor:
        tensor = self.tensor(*shape)
        return tensor.contiguous(memory_format=torch.channels_last) if self.chance(0.3) else tensor

    def indices(self, limit: int, *shape: int) -> torch.Tensor:
        generator = torch.Generator(self.device).manual_seed(self.random.getrandbits(32))
        return torch.randint(limit, shape, generator=generator, device=self.device)


@cache
def _pool(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.randn(_POOL_SIZE, generator=torch.Generator().manual_seed(0)).to(device, dtype)
