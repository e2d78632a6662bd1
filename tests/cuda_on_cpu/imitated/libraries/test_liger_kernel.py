"""Liger-Kernel's public layers, from its package, against formulas in plain torch."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import randn

from .comparing import cases, check, layer

liger = pytest.importorskip("liger_kernel.transformers")
functional = pytest.importorskip("liger_kernel.transformers.functional")

WIDTH, WORDS = 96, 150
X, ROWS, WEIGHT = partial(randn, 2, 7, WIDTH), partial(randn, 6, WIDTH), partial(randn, WIDTH)
PROJECTIONS = "gate_proj.weight", "up_proj.weight", "down_proj.weight"


def labels():
    return torch.tensor([3, 95, -100, 0, 64, 77])


def matrix(rows=WORDS, columns=WIDTH):
    return randn(rows, columns) / columns**0.5


def log_probabilities():
    return ROWS().log_softmax(-1)


def rms(x, weight=None):
    return F.rms_norm(x, [WIDTH], weight, 1e-6)


def mlp(kind, name, activation):
    config = SimpleNamespace(hidden_size=WIDTH, intermediate_size=160, hidden_act=name)
    return (
        layer(lambda: kind(config), *PROJECTIONS),
        lambda x, gate, up, down: (activation(x @ gate.T) * (x @ up.T)) @ down.T,
        [X, partial(matrix, 160), partial(matrix, 160), partial(matrix, WIDTH, 160)],
    )


def with_angles(rotate):
    def call(q, k):
        angles = torch.outer(torch.arange(7.0), 100 ** -torch.linspace(0, 1, 12)).repeat(1, 1, 2)
        return rotate(q, k, *(table.bfloat16().to(q) for table in (angles.cos(), angles.sin())))

    return call


def rotated(q, k, cos, sin):
    return tuple(x * cos + torch.cat([-x[..., 12:], x[..., :12]], -1) * sin for x in (q, k))


def jsd(log_q, log_p):
    log_mean = torch.logaddexp(log_p, log_q) - torch.log(log_p.new_tensor(2))
    return sum((each.exp() * (each - log_mean)).sum() for each in (log_p, log_q)) / (2 * len(log_q))


def against(loss, make_target):
    """A loss whose second operand gets no gradient."""

    def call(*inputs):
        torch.manual_seed(2)
        return loss(*inputs, make_target().bfloat16().to(inputs[0]))

    return call


def sparsemax(x):
    ranked = x.sort(-1, descending=True).values
    threshold = ((ranked.cumsum(-1) - 1) / torch.arange(1, WIDTH + 1)).amax(-1, keepdim=True)
    return (x - threshold).relu()


def causal_convolution(scores, weight, bias):
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    probabilities = scores.masked_fill(future, -torch.inf).softmax(-1)
    return F.conv2d(F.pad(probabilities, (1, 1, 2, 0)), weight, bias).masked_fill(future, 0)


# name: (Liger's, the reference, what makes each input)
LAYERS = {
    "RMSNorm": (layer(lambda: liger.LigerRMSNorm(WIDTH), "weight"), rms, [X, WEIGHT]),
    "FusedAddRMSNorm": (
        layer(lambda: liger.LigerFusedAddRMSNorm(WIDTH), "weight"),
        lambda x, residual, weight: (rms(x + residual, weight), x + residual),
        [X, X, WEIGHT],
    ),
    "LayerNorm": (
        layer(lambda: liger.LigerLayerNorm(WIDTH, bias=True), "weight", "bias"),
        lambda x, weight, bias: F.layer_norm(x, [WIDTH], weight, bias, 1e-6),
        [X, WEIGHT, WEIGHT],
    ),
    "GroupNorm": (
        lambda x, weight, bias: functional.liger_group_norm(x, weight, bias, 6, 3, 1e-6),
        lambda x, weight, bias: F.group_norm(x, 3, weight, bias, 1e-6),
        [partial(randn, 2, 6, WIDTH), partial(randn, 6), partial(randn, 6)],
    ),
    "PolyNorm": (
        layer(liger.LigerPolyNorm, "weight", "bias"),
        lambda x, w, bias: w[0] * rms(x**3) + w[1] * rms(x**2) + w[2] * rms(x) + bias,
        [X, partial(randn, 3), partial(randn, ())],
    ),
    "DyT": (
        layer(lambda: liger.LigerDyT(WIDTH), "alpha", "gamma", "beta"),
        lambda x, alpha, gamma, beta: gamma * torch.tanh(alpha * x) + beta,
        [X, partial(randn, 1), WEIGHT, WEIGHT],
    ),
    "SwiGLUMLP": mlp(liger.LigerSwiGLUMLP, "silu", F.silu),
    "GEGLUMLP": mlp(liger.LigerGEGLUMLP, "gelu_pytorch_tanh", partial(F.gelu, approximate="tanh")),
    "ReLUSquared": (layer(liger.LigerReLUSquared), lambda x: x.relu() ** 2, [X]),
    "Softmax": (layer(liger.LigerSoftmax), lambda x: x.softmax(-1), [X]),
    "Sparsemax": (layer(liger.LigerSparsemax), sparsemax, [X]),
    "rotary_pos_emb": (
        with_angles(liger.liger_rotary_pos_emb),
        with_angles(rotated),
        [partial(randn, 2, 6, 7, 24), partial(randn, 2, 3, 7, 24)],
    ),
    "MultiTokenAttention": (
        layer(lambda: liger.LigerMultiTokenAttention(2, 2, 3, padding=1), "weight", "bias"),
        causal_convolution,
        [partial(randn, 2, 2, 20, 20), partial(randn, 2, 2, 3, 3), partial(randn, 2)],
    ),
    "CrossEntropyLoss": (
        layer(lambda: liger.LigerCrossEntropyLoss(label_smoothing=0.1)),
        partial(F.cross_entropy, label_smoothing=0.1),
        [ROWS, labels],
    ),
    "FusedLinearCrossEntropyLoss": (
        layer(liger.LigerFusedLinearCrossEntropyLoss),
        lambda weight, x, target: F.cross_entropy(x @ weight.T, target),
        [matrix, ROWS, labels],
    ),
    "KLDIVLoss": (
        against(liger.LigerKLDIVLoss(reduction="batchmean"), lambda: log_probabilities().exp()),
        against(partial(F.kl_div, reduction="batchmean"), lambda: log_probabilities().exp()),
        [log_probabilities],
    ),
    "JSD": (
        against(liger.LigerJSD(), log_probabilities),
        against(jsd, log_probabilities),
        [log_probabilities],
    ),
    "TVDLoss": (
        against(liger.LigerTVDLoss(), lambda: log_probabilities().exp()),
        against(lambda p, q: (p - q).abs().sum() / (2 * len(p)), lambda: log_probabilities().exp()),
        [lambda: log_probabilities().exp()],
    ),
}


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.full)], ids=str
)
@pytest.mark.parametrize("name", cases(LAYERS, ["RMSNorm", "FusedLinearCrossEntropyLoss"]))
def test_layer(name, dtype):
    function, reference, makers = LAYERS[name]
    check(function, reference, [make() for make in makers], dtype, ulps=16 if dtype == torch.float32 else 4)


@pytest.mark.full
def test_a_patched_llama_has_the_same_loss_and_gradients():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "num_hidden_layers": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=WORDS, **sizes)).cuda()
    tokens = torch.randint(WORDS, (2, 9), device="cuda")

    def step():
        output = model(tokens, labels=tokens)
        return output.logits, [output.loss, *torch.autograd.grad(output.loss, model.parameters())]

    _, expected = step()
    liger.apply_liger_kernel_to_llama(model=model)
    logits, actual = step()
    assert logits is None  # The fused loss never makes them.
    torch.testing.assert_close(actual, expected)
