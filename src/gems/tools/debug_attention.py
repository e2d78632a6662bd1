"""`gems debug attention`: the real forward kernel's intermediate values against the simulator's."""

import argparse
from typing import Any

import torch

from ..backends.selection import selected_backend
from ..debug.attention import Difference, simulate_attention
from ..debug.inputs import attention_inputs
from ..fused.declare import custom_op
from ..meta.array import Array
from ..meta.dtypes import FLOATS, name_of
from ..meta.shapes import cdiv
from ..ops.attention.forward import forward
from ..ops.attention.problem import LARGEST_HEAD, Attention
from ..ops.attention.tracing import QUANTITIES, Trace
from ..plan.builder import empty
from ..templates.copying import full
from ..userfiles import UserError

_BLOCKS = (16, 32, 64, 128)
_MOST_TRACED = 2**28  # Elements.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", choices=["attention"])
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--keys", type=int, help="as many as queries by default")
    parser.add_argument("--head-size", type=int, default=64)
    parser.add_argument("--block-r", type=int, choices=_BLOCKS, default=32, help="queries in a block")
    parser.add_argument("--block-c", type=int, choices=_BLOCKS, default=32, help="keys in a block")
    parser.add_argument("--dtype", choices=sorted(map(name_of, FLOATS)), default="float32")
    parser.add_argument("--causal", action="store_true")
    parser.add_argument(
        "--ramp", action="store_true", help="q rising, k = -q, v = q, instead of random values"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--tolerance", type=float, help="relative and absolute; by default it suits the dtype"
    )


def run(arguments: argparse.Namespace) -> int:
    m, size, dtype = arguments.queries, arguments.head_size, getattr(torch, arguments.dtype)
    n = m if arguments.keys is None else arguments.keys
    if min(m, n, size) < 1 or size > LARGEST_HEAD:
        raise UserError(f"lengths must be positive, and the head size from 1 to {LARGEST_HEAD}")
    blocks = arguments.block_r, arguments.block_c
    if torch.Size(_trace_shape(m, n, size, *blocks)).numel() > _MOST_TRACED:
        raise UserError("the trace would not fit in memory; choose fewer queries or keys")
    if not 0 <= arguments.seed < 2**32:
        raise UserError("the seed must be from 0 to 2**32 - 1")
    kind, device = "ramp" if arguments.ramp else "random", selected_backend().device_type
    q, k, v = attention_inputs(max(m, n), size, kind=kind, seed=arguments.seed, dtype=dtype, device=device)
    tolerance = max(1e-4, 4 * torch.finfo(dtype).eps) if arguments.tolerance is None else arguments.tolerance
    count, difference = compare_with_simulator(q[:m], k[:n], v[:n], *blocks, arguments.causal, tolerance)
    print(difference or f"all {count} values of the kernel on {q.device.type} agree with the simulator")
    return int(difference is not None)


def compare_with_simulator(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    block_r: int,
    block_c: int,
    causal: bool,
    tolerance: float,
) -> tuple[int, Difference | None]:
    """How many values were compared, and the first that differs. A block that the kernel skipped is NaN."""
    simulated = simulate_attention(q, k, v, block_r=block_r, block_c=block_c, causal=causal)
    out, values = (each.cpu() for each in _traced_attention(q, k, v, block_r, block_c, causal))
    observed = {}
    for i, j, name in simulated.values:
        tile = out[i * block_r :] if name == "final O" else values[i, j or 0, QUANTITIES.index(name)]
        observed[i, j, name] = (tile[:, 0] if name in ("M", "L") else tile).to(values.dtype)
    return len(observed), simulated.first_difference(observed, rtol=tolerance, atol=tolerance)


def _trace_shape(m: int, n: int, size: int, block_r: int, block_c: int) -> tuple[int, ...]:
    width = max(block_c, 1 << (size - 1).bit_length())
    return cdiv(m, block_r), cdiv(n, block_c), len(QUANTITIES), max(block_r, block_c), width


def _untraceable(*arguments: Any) -> None:
    raise NotImplementedError("the traced kernel is for debugging, and runs eagerly")


@custom_op(
    "traced_attention(Tensor q, Tensor k, Tensor v, int block_r, int block_c, bool causal)"
    " -> (Tensor, Tensor)",
    fake=_untraceable,
)
def _traced_attention(
    q: Array, k: Array, v: Array, block_r: int, block_c: int, causal: bool
) -> tuple[Array, ...]:
    out = empty((q.shape[0], v.shape[1]), q.dtype)
    shape = _trace_shape(q.shape[0], k.shape[0], max(q.shape[1], v.shape[1]), block_r, block_c)
    q, k, v, target = (each.expand((1, 1, *each.shape)) for each in (q, k, v, out))
    call = Attention(q, k, v, after=0 if causal else None)
    values = full(shape, float("nan"), call.acc_dtype)
    forward(call, target, None, trace=Trace(values, block_r, block_c))
    return out, values
