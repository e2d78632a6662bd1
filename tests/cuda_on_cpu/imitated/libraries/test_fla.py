"""The public ops and layers of fla-core (flash-linear-attention), against its references or torch."""

import pkgutil
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import rand, randn

from .comparing import cases, check, layer

ops, modules = pytest.importorskip("fla.ops"), pytest.importorskip("fla.modules")

BATCH, STEPS, HEADS, SIZE, WIDTH = 1, 80, 2, 32, 96  # A chunk and a part of one.
VALUES, X, WEIGHT = (
    partial(randn, BATCH, STEPS, HEADS, SIZE),
    partial(randn, 2, 7, WIDTH),
    partial(randn, WIDTH),
)
BETA = partial(rand, BATCH, STEPS, HEADS)


def keys():
    return F.normalize(VALUES(), dim=-1)


def decay(*more):
    return F.logsigmoid(randn(BATCH, STEPS, HEADS, *more) + 3)


def labels():
    return torch.tensor([3, 95, -100, 0, 64, 77])


def naive(path):
    family, name = path.split(".")
    return pkgutil.resolve_name(f"fla.ops.{family}.naive:{name}")


def recurrent(function, reference, **inputs):
    """Both get the inputs by name, and a first state, and also return the last."""

    def by_name(each):
        return lambda *tensors: each(**dict(zip(inputs, tensors, strict=True)), output_final_state=True)

    inputs = {
        "q": keys,
        "k": keys,
        "v": VALUES,
        "initial_state": partial(randn, BATCH, HEADS, SIZE, SIZE),
    } | inputs
    return by_name(function), by_name(reference), list(inputs.values())


def gla(g, **others):
    return naive("gla.naive_recurrent_gla")(gk=g, **others)


def delta_rule(beta, **others):
    return naive("gated_delta_rule.naive_recurrent_gated_delta_rule")(beta=beta, g=0 * beta, **others)


def retention(q, **others):
    kept = torch.log(1 - 2.0 ** (-5 - torch.arange(HEADS, dtype=q.dtype)))
    return gla(kept[:, None].expand(q.shape), q=q, **others)


def causal_attention(*operands):
    return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in operands), is_causal=True).transpose(
        1, 2
    )


def short_convolution(x, weight):
    return F.silu(F.conv1d(F.pad(x.mT, (3, 0)), weight, groups=WIDTH)).mT


def rotated(q, k):
    angles = torch.outer(torch.arange(STEPS), 10000 ** -(torch.arange(0, SIZE, 2) / SIZE)).repeat(1, 2)[
        :, None
    ]
    return tuple(x * angles.cos() + torch.cat([-x[..., 16:], x[..., :16]], -1) * angles.sin() for x in (q, k))


GATED_DELTA_RULE = naive("gated_delta_rule.naive_recurrent_gated_delta_rule")
SIMPLE_GLA = naive("simple_gla.naive_recurrent_simple_gla")
# name: (the library's, the reference, what makes each input)
CASES = {
    "chunk_gla": recurrent(ops.chunk_gla, gla, g=partial(decay, SIZE)),
    "fused_recurrent_gla": recurrent(
        ops.fused_recurrent_gla, naive("gla.naive_recurrent_gla"), gk=partial(decay, SIZE)
    ),
    "chunk_simple_gla": recurrent(ops.chunk_simple_gla, SIMPLE_GLA, g=decay),
    "fused_chunk_simple_gla": recurrent(ops.fused_chunk_simple_gla, SIMPLE_GLA, g=decay),
    "fused_recurrent_simple_gla": recurrent(ops.fused_recurrent_simple_gla, SIMPLE_GLA, g=decay),
    "chunk_retention": recurrent(ops.chunk_retention, retention),
    "chunk_linear_attn": recurrent(
        partial(ops.chunk_linear_attn, normalize=False),
        lambda q, **others: gla(0 * q.detach(), q=q, **others),
    ),
    "chunk_delta_rule": recurrent(ops.chunk_delta_rule, delta_rule, beta=BETA),
    "fused_recurrent_delta_rule": recurrent(ops.fused_recurrent_delta_rule, delta_rule, beta=BETA),
    "chunk_gated_delta_rule": recurrent(ops.chunk_gated_delta_rule, GATED_DELTA_RULE, beta=BETA, g=decay),
    "chunk_kda": recurrent(
        ops.chunk_kda, naive("kda.naive_recurrent_kda"), beta=BETA, g=partial(decay, SIZE)
    ),
    "chunk_comba": recurrent(
        ops.chunk_comba, naive("comba.naive_recurrent_comba"), p=keys, beta=BETA, g=decay
    ),
    "fused_recurrent_hgrn": (
        ops.fused_recurrent_hgrn,
        naive("hgrn.naive_recurrent_hgrn"),
        [X, lambda: -X().abs()],
    ),
    "parallel_attn": (ops.parallel_attn, causal_attention, [VALUES] * 3),
    "parallel_forgetting_attn": (
        ops.parallel_forgetting_attn,
        naive("forgetting_attn.naive_forgetting_attn"),
        [VALUES, VALUES, VALUES, decay],
    ),
    "RMSNorm": (
        layer(lambda: modules.RMSNorm(WIDTH), "weight"),
        lambda x, weight: F.rms_norm(x, [WIDTH], weight, 1e-5),
        [X, WEIGHT],
    ),
    "LayerNorm": (
        layer(lambda: modules.LayerNorm(WIDTH, bias=True), "weight", "bias"),
        lambda x, weight, bias: F.layer_norm(x, [WIDTH], weight, bias),
        [X, WEIGHT, WEIGHT],
    ),
    "FusedRMSNormGated": (
        layer(lambda: modules.FusedRMSNormGated(WIDTH), "weight"),
        lambda x, gate, weight: F.rms_norm(x, [WIDTH], weight, 1e-5) * F.silu(gate),
        [X, X, WEIGHT],
    ),
    "L2Norm": (layer(modules.L2Norm), lambda x: x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt(), [X]),
    "ShortConvolution": (
        layer(lambda: modules.ShortConvolution(WIDTH, 4), "weight"),
        short_convolution,
        [X, partial(randn, WIDTH, 1, 4)],
    ),
    "RotaryEmbedding": (layer(lambda: modules.RotaryEmbedding(SIZE)), rotated, [VALUES] * 2),
    "GatedMLP": (
        layer(
            lambda: modules.GatedMLP(WIDTH, intermediate_size=WIDTH),
            *(f"{name}_proj.weight" for name in ("gate", "up", "down")),
        ),
        lambda x, gate, up, down: (F.silu(x @ gate.T) * (x @ up.T)) @ down.T,
        [X, *[lambda: randn(WIDTH, WIDTH) / 10] * 3],
    ),
    "FusedCrossEntropyLoss": (
        layer(modules.FusedCrossEntropyLoss),
        F.cross_entropy,
        [partial(randn, 6, WIDTH), labels],
    ),
    "FusedLinearCrossEntropyLoss": (
        layer(modules.FusedLinearCrossEntropyLoss),
        lambda x, target, weight: F.cross_entropy(x @ weight.T, target),
        [partial(randn, 6, WIDTH), labels, lambda: randn(150, WIDTH) / 10],
    ),
}


@pytest.mark.parametrize("name", cases(CASES, ["fused_recurrent_delta_rule", "FusedCrossEntropyLoss"]))
def test_against_the_reference(name):
    function, reference, makers = CASES[name]
    dtype = torch.bfloat16 if name == "chunk_delta_rule" else torch.float32  # That op refuses fp32.
    # A state gathers the rounding of all its steps, in the references too, which compute in fp32.
    check(
        function, reference, [make() for make in makers], dtype, ulps=STEPS if dtype == torch.float32 else 4
    )
