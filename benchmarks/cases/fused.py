"""`gems.fused`, against the same maths as transformers writes it in torch's own ops."""

from itertools import pairwise

import torch
import torch.nn.functional as F

from gems import fused

from ..case import Case, Shapes, at_least, one, two
from . import delta_rule
from .normalisation import LOGITS, labelled

HIDDEN = Shapes("2048x576 | 1x576 1001x3001", "8192x2048 | 1x2048 4099x3001")
INNER = Shapes("2048x1536 | 1x1536", "8192x8192 | 1x8192")
HEADS = Shapes("4x9x512x64 | 1x9x1x64", "4x32x2048x64 | 1x32x1x64")
HEAD = Shapes("256x576x49152", "8192x2048x128256")
EXPERTS = Shapes("8x1024x512x512 | 64x256x512x256", "8x8192x4096x4096 | 64x512x2048x1024")
MIXTURES = Shapes("32x256x1024x512 | 32x1x2048x768", "128x8192x2048x768 | 128x1x2048x768")
ROUTES = Shapes("2048x64 | 1x64", "8192x64 | 1x64")
NEXT_TOKEN = Shapes("1x49152 | 16x49152", "1x128256 | 64x128256")
LATENT = Shapes("2x16x4096 | 1x128x4096", "32x128x4096 | 64x16x4096")
TOP_K = 50


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def add_rms_norm(x, residual, weight):
    x = x + residual
    return rms_norm(x, weight), x


def rotary_embedding(q, k, cos, sin):
    half = q.shape[-1] // 2
    return [x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin for x in (q, k)]


def multimodal_rotary_embedding(q, k, cos, sin, sections):
    cos, sin = (
        torch.cat([part[index % 3] for index, part in enumerate(table.split(sections * 2, -1))], -1)
        for table in (cos, sin)
    )
    return rotary_embedding(q, k, cos, sin)


def cross_entropy(logits, labels):
    return F.cross_entropy(logits.float(), labels)


def linear_cross_entropy(hidden, weight, labels):
    return cross_entropy(F.linear(hidden, weight), labels)


def and_backward(loss):
    return lambda *inputs: torch.autograd.grad(loss(*inputs), inputs[:-1])


def repetition_penalty(logits, tokens, penalty):
    seen = logits.gather(1, tokens)
    return logits.scatter(1, tokens, torch.where(seen < 0, seen * penalty, seen / penalty))


def sample_tokens(logits):
    values, tokens = logits.topk(TOP_K)
    weights = values.softmax(-1, torch.float32)
    return tokens.gather(1, torch.multinomial(weights * (weights.cumsum(-1) - weights < 0.9), 1))[:, 0]


def among_the_best(output, call, arguments):
    (tokens,), (logits,) = output, arguments
    is_best = logits >= logits.topk(TOP_K).values[:, -1:]
    is_drawn = torch.arange(logits.shape[1], device=logits.device) == tokens[:, None]
    return None if (is_best & is_drawn).any(1).all() else "a token outside the top k"


def grouped_matmul(x, weights, ends):
    groups = pairwise([0, *ends.tolist()])
    return torch.cat([x[start:end] @ matrix for (start, end), matrix in zip(groups, weights, strict=True)])


def attention_with_sinks(q, k, v, sinks):
    is_later = q.new_ones(q.shape[2], k.shape[2], dtype=torch.bool).triu(1)
    scores = (q @ k.mT * q.shape[3] ** -0.5).masked_fill(is_later, -torch.inf)
    logits = torch.cat([scores, sinks[:, None, None].expand(*q.shape[:3], 1)], -1)
    return logits.softmax(-1)[..., :-1] @ v


def heads_and_sinks(make, batch, count, length, size):
    return [*(make(batch, count, length, size) for _ in "qkv"), make(count)]


def paged_latent_attention(q_latent, q_rotary, latent_cache, rotary_cache, tables, lengths, scale):
    latent, rotary = latent_cache[tables].flatten(1, 2), rotary_cache[tables].flatten(1, 2)
    is_unused = torch.arange(latent.shape[1], device=lengths.device) >= lengths[:, None, None]
    scores = (q_latent @ latent.mT + q_rotary @ rotary.mT) * scale
    return scores.masked_fill(is_unused, -torch.inf).softmax(-1) @ latent


def latent_cache(make, sequences, count, length):
    """DeepSeek-V3's sizes, in blocks of 64 tokens."""
    blocks = sequences * -(-length // 64)
    q, cache = make(sequences, count, 576), make(blocks, 64, 576)
    tables = make(blocks).argsort().view(sequences, -1)
    lengths = tables.new_full((sequences,), length)
    return [*q.split([512, 64], -1), *cache.split([512, 64], -1), tables, lengths, 192**-0.5]


def mixture_of_experts(x, chosen, weights, gate_up, down):
    out = torch.zeros_like(x)
    for expert in chosen.unique().tolist():
        tokens, slots = torch.where(chosen == expert)
        gate, up = F.linear(x[tokens], gate_up[expert]).chunk(2, -1)
        out.index_add_(0, tokens, F.linear(F.silu(gate) * up, down[expert]) * weights[tokens, slots, None])
    return out


def mixture(make, count, tokens, features, inner):
    weights, chosen = make(tokens, count).softmax(-1).topk(min(count, 8))
    matrices = make(count, 2 * inner, features) * 0.02, make(count, features, inner) * 0.02
    return [make(tokens, features), chosen, weights, *matrices]


def weighted(inputs):
    return lambda make, rows, size: [*inputs(make, rows, size), make(size)]


def heads(make, batch, count, length, size):
    q, k = (make(batch, length, count, size).transpose(1, 2) for _ in "qk")
    return [q, k, make(length, size).cos(), make(length, size).sin()]


def heads_in_a_video(make, batch, count, length, size):
    q, k, *_ = heads(make, batch, count, length, size)
    spatial = size * 3 // 16
    sections = [size // 2 - 2 * spatial, spatial, spatial]
    return [q, k, make(3, length, size).cos(), make(3, length, size).sin(), sections]


def head(make, rows, features, classes):
    weight = make(classes, features) * 0.02
    return [make(rows, features).requires_grad_(), weight.requires_grad_(), make.indices(classes, rows)]


def history(make, rows, classes):
    return [make(rows, classes), make.indices(classes, rows, 256), 1.25]


def experts(make, count, rows, k, n):
    ends = make.indices(rows, count).sort().values
    ends[-1] = rows
    return [make(rows, k), make(count, n, k).mT, ends]


def case(name, stock, inputs, shapes, kernel=None, **options):
    kernel = kernel or getattr(fused, name)
    return Case(
        f"fused_{name}", stock, inputs, shapes, at_least(1.0, 1.0), kernel=kernel, quick=False, **options
    )


CASES = [
    case("rms_norm", rms_norm, weighted(one), HIDDEN),
    case("add_rms_norm", add_rms_norm, weighted(two), HIDDEN),
    case("silu_and_mul", lambda gate, up: F.silu(gate) * up, two, INNER),
    case("gelu_and_mul", lambda gate, up: F.gelu(gate) * up, two, INNER),
    case("rotary_embedding", rotary_embedding, heads, HEADS),
    case("multimodal_rotary_embedding", multimodal_rotary_embedding, heads_in_a_video, HEADS),
    case("cross_entropy", cross_entropy, labelled, LOGITS),
    case(
        "linear_cross_entropy",
        and_backward(linear_cross_entropy),
        head,
        HEAD,
        and_backward(fused.linear_cross_entropy),
        flops=lambda rows, features, classes: 6 * rows * features * classes,
    ),
    case("mixture_of_experts", mixture_of_experts, mixture, MIXTURES),
    case("repetition_penalty", repetition_penalty, history, NEXT_TOKEN),
    case(
        "sample_tokens",
        sample_tokens,
        one,
        NEXT_TOKEN,
        lambda x: fused.sample_tokens(x, top_k=TOP_K, top_p=0.9),
        check=among_the_best,
    ),
    case(
        "topk_softmax",
        lambda x: x.softmax(-1, torch.float32).topk(8)[0],
        one,
        ROUTES,
        lambda x: fused.topk_softmax(x, 8)[0],
    ),
    case(
        "grouped_matmul", grouped_matmul, experts, EXPERTS, flops=lambda count, rows, k, n: 2 * rows * k * n
    ),
    case(
        "attention_sinks",
        attention_with_sinks,
        heads_and_sinks,
        HEADS,
        lambda q, k, v, sinks: fused.attention(q, k, v, causal=True, sinks=sinks),
        flops=lambda batch, count, length, size: 2 * batch * count * length**2 * size,
    ),
    case(
        "paged_latent_attention",
        paged_latent_attention,
        latent_cache,
        LATENT,
        flops=lambda sequences, count, length: 2 * sequences * count * length * (576 + 512),
    ),
    *delta_rule.CASES,
]
