"""Inputs that are the same on every run and every device, with gems enabled or not."""

import math

import numpy as np
import torch

Device = torch.device | str | None


def random(
    *shape: int, seed: int = 0, dtype: torch.dtype = torch.float32, device: Device = None
) -> torch.Tensor:
    """Standard normal values. No global generator is used or advanced."""
    # Unlike its newer generators, NumPy's RandomState keeps its stream from one release to the next.
    return torch.tensor(np.random.RandomState(seed).standard_normal(shape), dtype=dtype, device=device)


def ramp(
    *shape: int, step: float = 1, dtype: torch.dtype = torch.float32, device: Device = None
) -> torch.Tensor:
    """0, step, 2 * step, ... in row-major order, so that a value tells where it was read from."""
    return torch.tensor(np.arange(math.prod(shape)).reshape(shape) * step, dtype=dtype, device=device)


def attention_inputs(
    *shape: int,
    kind: str = "random",
    seed: int = 0,
    dtype: torch.dtype = torch.float32,
    device: Device = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """q, k and v: random, or a ramp in which q rises from 0 towards 1, k = -q and v = q."""
    if kind == "random":
        q, k, v = (part.clone() for part in random(3, *shape, seed=seed, dtype=dtype, device=device))
        return q, k, v
    if kind == "ramp":
        q = ramp(*shape, step=1 / max(math.prod(shape), 1), dtype=dtype, device=device)
        return q, -q, q.clone()
    raise ValueError(f'kind must be "random" or "ramp", not {kind!r}')
