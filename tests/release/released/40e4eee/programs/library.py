"""Uses `gems`, `gems.fused`, `gems.debug` and `gems.libdevice` as this release's API page describes them."""

import contextlib
import copy
import io
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
import triton
import triton.language as tl

import gems
from gems import debug, fused, libdevice

DEVICE = gems.device()


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def normal(*shape):
    return torch.randn(*shape, device=DEVICE)


def integers(values):
    return torch.tensor(values, device=DEVICE)


def raises(kind, function, *arguments, **named):
    try:
        function(*arguments, **named)
    except kind:
        return True
    return False


def printed(function):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        function()
    return text.getvalue()


def vendors():
    assert isinstance(gems.__version__, str) and isinstance(DEVICE, torch.device)
    assert isinstance(gems.vendor(), gems.Vendor)
    names = "NVIDIA CAMBRICON METAX ILUVATAR MTHREADS KUNLUNXIN HYGON AMD AIPU ARM ASCEND".split()
    assert [gems.Vendor[name].value for name in names] == list(range(11))
    assert issubclass(gems.KernelWarning, Warning)
    with gems.get_torch_device_ctx(), gems.get_torch_device_ctx(device=DEVICE):
        assert normal(1).device.type == DEVICE.type


def switching():
    x = normal(40)
    expected = x.cos() + x.sin()
    assert not gems.registered_ops()
    gems.enable(["cos", "sin"], ["sin"], force=True, devices=DEVICE.type)
    assert "cos.default" in gems.registered_ops() and "sin.default" not in gems.registered_ops()
    with gems.use_gems(["sin.default"], None, True), gems.record() as calls:
        actual = x.cos() + x.sin()
    close(actual, expected)
    assert calls.handled == {"sin.default": 1} and not calls.fallbacks
    assert "cos.default" in gems.registered_ops()
    gems.disable()
    assert not gems.registered_ops()
    assert raises(Exception, gems.enable, only=["no_such_op"])

    gems.enable()
    close(x.cos() + x.sin(), expected)
    gems.disable()


def counting():
    x, whole_numbers = normal(40), integers(range(40))
    with gems.use_gems(only=["cos"], force=True):
        with gems.record() as calls:
            assert raises(RuntimeError, torch.cos, x, out=whole_numbers)
        with gems.coverage() as covered:
            x.cos().sin()
    [((name, reason), count)] = calls.fallbacks.items()
    assert (name, count) == ("cos.out", 1) and isinstance(reason, str)
    assert covered.served == {"cos.default": 1} and [name for name, _ in covered.stock] == ["sin.default"]
    assert covered.share == 0.5 and isinstance(covered.summary(), str)

    with tempfile.TemporaryDirectory() as folder:
        with gems.verify(["cos", "uniform_"], None, rtol=1e-4, atol=1e-4, folder=folder) as verified:
            x.cos().uniform_()
    assert verified.compared == {"cos.default": 1} and verified.layout_only == {"uniform_.default": 1}
    assert issubclass(debug.VerificationError, Exception)


def training():
    stock = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.GELU()).to(DEVICE)
    ours, x = copy.deepcopy(stock), normal(8, 16)
    stock(x).sum().backward()
    with gems.use_gems(force=True), gems.record() as calls:
        ours(x).sum().backward()
    assert {"addmm.default", "gelu.default", "gelu_backward.default"} <= set(calls.handled)
    close(ours[0].weight.grad, stock[0].weight.grad)


def norms_and_activations():
    x, residual, weight, bias = normal(4, 32), normal(4, 32), normal(32), normal(32)
    total = x + residual
    close(fused.rms_norm(x, weight, 1e-5, offset=1.0), F.rms_norm(x, [32], weight + 1, 1e-5))
    close(fused.add_rms_norm(x, residual, weight), (F.rms_norm(total, [32], weight, 1e-6), total))
    close(fused.add_layer_norm(x, residual, weight, bias), (F.layer_norm(total, [32], weight, bias), total))
    close(fused.silu_and_mul(x), F.silu(x[:, :16]) * x[:, 16:])
    close(fused.gelu_and_mul(x, up=residual, approximate="tanh"), F.gelu(x, approximate="tanh") * residual)
    assert raises(ValueError, fused.rms_norm, x, normal(5))


def losses_and_steps():
    hidden, weight, target = normal(4, 16).requires_grad_(), normal(32, 16), integers([3, -100, 31, 0])
    logits = F.linear(hidden, weight)
    expected = F.cross_entropy(logits, target)
    close(fused.cross_entropy(logits, target), expected)
    loss = fused.linear_cross_entropy(hidden, weight, target, chunk_rows=2)
    close(loss, expected)
    close(torch.autograd.grad(loss, hidden), torch.autograd.grad(expected, hidden))

    ours, grad = normal(32), normal(32)
    stock = torch.nn.Parameter(ours.clone())
    stock.grad = grad
    torch.optim.AdamW([stock], lr=0.1).step()
    fused.adamw_step(ours, grad, torch.zeros_like(ours), torch.zeros_like(ours), 1, lr=0.1)
    close(ours, stock.detach())


def attention():
    q, k, v = normal(3, 1, 2, 16, 16)
    expected = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.5)
    close(fused.attention(q, k, v, causal=True, scale=0.5), expected)

    cos, sin = normal(2, 1, 16, 16)
    rotated = [x * cos + torch.cat([-x[..., 8:], x[..., :8]], -1) * sin for x in (q, k)]
    close(list(fused.rotary_embedding(q, k, cos, sin, 1)), rotated)

    key_cache, value_cache = torch.zeros(2, 2, 16, 2, 16, device=DEVICE)
    slots = torch.arange(16, 32, device=DEVICE)
    fused.write_paged_cache(k[0].transpose(0, 1), v[0].transpose(0, 1), key_cache, value_cache, slots)
    last = fused.paged_attention(
        q[:, :, -1], key_cache, value_cache, integers([[1]]), integers([16]), scale=0.5
    )
    close(last, expected[:, :, -1])


def sampling_and_experts():
    logits = torch.tensor([[2.0, -1.0, 3.0, 0.5]], device=DEVICE)
    assert fused.repetition_penalty(logits, integers([[1, 2, -1]]), 2.0).tolist() == [[2.0, -2.0, 1.5, 0.5]]
    assert fused.sample_tokens(logits, temperature=0).tolist() == [2]
    weights, experts = fused.topk_softmax(logits, 2, renormalize=True)
    close(weights, logits[:, [2, 0]].softmax(-1))
    assert experts.tolist() == [[2, 0]]

    x, matrices = normal(8, 16), normal(2, 16, 16)
    expected = torch.cat([x[:3] @ matrices[0], x[3:] @ matrices[1]])
    close(fused.grouped_matmul(x, matrices, integers([3, 8]).int()), expected)


def patching():
    config = transformers.LlamaConfig(
        vocab_size=32, hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
    )
    model, tokens = transformers.LlamaForCausalLM(config).to(DEVICE), integers([[1, 5, 9, 2]])
    expected = model(tokens, labels=tokens)
    patched = gems.patch(model, keep_logits=True)
    assert patched["model.layers.0.mlp"] == "silu_and_mul"
    with gems.record() as calls:
        actual = model(tokens, labels=tokens)
    assert calls.handled
    close((actual.loss, actual.logits), (expected.loss, expected.logits))
    patched.undo()
    with gems.patch(model):
        assert model(tokens, labels=tokens).logits is None
    assert torch.equal(model(tokens, labels=tokens).logits, expected.logits)


@triton.jit
def bumps(x_ptr, out_ptr, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, offsets < count)
    debug.print_block("never", x, pid0=99)
    tl.store(out_ptr + offsets, libdevice.erf(x) + libdevice.hypot(x, libdevice.tanh(x)), offsets < count)


def own_kernel():
    def launch(kernel):
        x, out = normal(100), normal(100)
        kernel[lambda tiles: (triton.cdiv(100, tiles["BLOCK"]),)](x, out, 100, BLOCK=32)
        close(out, x.erf() + x.hypot(x.tanh()))

    with debug.show_launches():
        assert "bumps" in printed(lambda: launch(bumps))
    launch(gems.tunable(bumps))


def debugging():
    ramp = debug.ramp(2, 3, step=2, dtype=torch.float64, device="cpu")
    assert ramp.tolist() == [[0, 2, 4], [6, 8, 10]] and ramp.dtype == torch.float64
    assert torch.equal(debug.random(5, seed=1), debug.random(5, seed=1))
    assert not torch.equal(debug.random(5, seed=1), debug.random(5))
    text = debug.format_tensor(ramp, "ramp", block=2, digits=3, limit=8)
    assert (
        text.strip() == printed(lambda: debug.print_tensor(ramp, "ramp", block=2, digits=3, limit=8)).strip()
    )

    wrong = ramp.clone()
    wrong[1, 2] += 3
    comparison = debug.compare(wrong, ramp, rtol=0, atol=0.1, block=1)
    assert isinstance(comparison, debug.Comparison) and not comparison and debug.compare(ramp, ramp)
    assert (comparison.mismatches, comparison.max_error, comparison.mean_error) == (1, 3, 0.5)
    assert tuple(comparison.worst) == (1, 2) and isinstance(comparison.heat_map(), str)
    with tempfile.TemporaryDirectory() as folder:
        debug.dump(ramp, Path(folder, "ramp.txt"), digits=3)
        assert Path(folder, "ramp.txt").read_text().splitlines()[-1] == "[1, 2] 10"
        comparison.save_heat_map(Path(folder, "errors.png"))
        assert Path(folder, "errors.png").read_bytes().startswith(b"\x89PNG")

    q, k, v = debug.attention_inputs(8, 4, kind="random", seed=2, device="cpu")
    trace = debug.simulate_attention(q, k, v, block_r=4, block_c=4, softmax="plain", scale=0.5)
    assert isinstance(trace, debug.AttentionTrace) and trace.values
    close(trace.output.float(), (q @ k.T * 0.5).softmax(-1) @ v)
    assert trace.first_difference({(0, 1, "S"): q[:4] @ k[4:].T}) is None
    difference = trace.first_difference({(0, 1, "S"): q[:4] @ k[4:].T + 1}, rtol=0.01, atol=0.01)
    assert tuple(difference.step) == (0, 1, "S") and difference.comparison.mismatches == 16


torch.manual_seed(0)
vendors()
switching()
counting()
training()
norms_and_activations()
losses_and_steps()
attention()
sampling_and_experts()
patching()
own_kernel()
debugging()
