"""Flash attention in plain torch, block by block, keeping every intermediate value.

For each block of B_r queries it walks over the blocks of B_c keys, and carries each row's largest
score M, its sum of weights L and its unnormalised output O. When M grows, L and O are rescaled.

The names are those of Dao's "FlashAttention-2" (2023).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch

from .comparison import Comparison, compare
from .printing import format_tensor


class Step(NamedTuple):
    """Names a value. A plain tuple will do as well. Q and the final O belong to no block of keys."""

    query_block: int
    key_block: int | None
    quantity: str

    def __str__(self) -> str:
        keys = "" if self.key_block is None else f", key block {self.key_block}"
        return f"{self.quantity} of query block {self.query_block}{keys}"


class Difference(NamedTuple):
    step: Step
    comparison: Comparison

    def __str__(self) -> str:
        return f"first difference: {self.step}\n{self.comparison}"


@dataclass(frozen=True)
class AttentionTrace:
    values: dict[Step, torch.Tensor]  # in the order of computation
    output: torch.Tensor

    def __getitem__(self, step: tuple[int, int | None, str]) -> torch.Tensor:
        return self.values[Step(*step)]

    def __str__(self) -> str:
        return "\n\n".join(format_tensor(value, str(step)) for step, value in self.values.items())

    def first_difference(
        self,
        observed: Mapping[tuple[int, int | None, str], torch.Tensor],
        *,
        rtol: float = 1e-4,
        atol: float = 1e-4,
    ) -> Difference | None:
        """Compares any of a kernel's values with these. A block's padding past the sequence is ignored."""
        if not observed:
            raise ValueError("there is nothing to compare")
        if unknown := [step for step in observed if step not in self.values]:
            raise ValueError(f"the simulation has no step {unknown[0]}")
        for step, expected in self.values.items():
            if step in observed:
                actual = observed[step][tuple(slice(size) for size in expected.shape)]
                if not (comparison := compare(actual, expected, rtol=rtol, atol=atol)):
                    return Difference(step, comparison)
        return None


def simulate_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    block_r: int,
    block_c: int,
    softmax: str = "fused",
    scale: float | None = None,
    causal: bool = False,
) -> AttentionTrace:
    """One head, as (length, head size) matrices, computed on the CPU in fp32, or in fp64 if given that.

    A "fused" softmax folds log2(e) into the scale and uses exp2, so its M is in units of log 2; a "plain"
    one uses exp. `causal` hides key j from query i < j, and skips the blocks that are wholly hidden.
    """
    if not (q.dim() == k.dim() == v.dim() == 2 and q.shape[1] == k.shape[1] and len(k) == len(v)):
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (q, k, v))
        raise ValueError(f"q, k and v must be one head's (M, D), (N, D) and (N, E) matrices, not {shapes}")
    if min(block_r, block_c, *q.shape, *v.shape) < 1:
        raise ValueError("the blocks and the matrices must not be empty")
    if softmax not in ("fused", "plain"):
        raise ValueError(f'softmax must be "fused" or "plain", not {softmax!r}')

    dtype = torch.float64 if q.dtype == torch.float64 else torch.float32
    q, k, v = (tensor.detach().to("cpu", dtype, copy=True) for tensor in (q, k, v))
    exp, unit = (torch.exp2, math.log2(math.e)) if softmax == "fused" else (torch.exp, 1.0)
    factor = unit * (q.shape[1] ** -0.5 if scale is None else scale)

    values, outputs = {}, []
    for i, Q in enumerate(q.split(block_r)):
        values[Step(i, None, "Q")] = Q
        rows = i * block_r + torch.arange(len(Q), device="cpu")
        M, L, O = Q.new_full([len(Q)], -math.inf), Q.new_zeros(len(Q)), Q.new_zeros(len(Q), v.shape[1])
        for j, (K, V) in enumerate(zip(k.split(block_c), v.split(block_c), strict=True)):
            columns = j * block_c + torch.arange(len(K), device="cpu")
            if causal and columns[0] > rows[-1]:
                break
            S = Q @ K.T
            scores = (S * factor).masked_fill((columns > rows[:, None]) & causal, -math.inf)
            previous_M, M = M, torch.maximum(M, scores.amax(1))
            P = exp(scores - M[:, None])
            shrink = exp(previous_M - M)
            L = L * shrink + P.sum(1)
            rescaled = O * shrink[:, None]
            O = rescaled + P @ V
            named = {"K": K, "S": S, "M": M, "P": P, "L": L, "V": V, "O rescaled": rescaled, "O": O}
            values |= {Step(i, j, name): value for name, value in named.items()}
        outputs.append(O / L[:, None])
        values[Step(i, None, "final O")] = outputs[-1]
    return AttentionTrace(values, torch.cat(outputs))
