"""`torch.compile` with Inductor's `cpu_backend="triton"`."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gems  # noqa: F401
from gems.interop.triton_backend.launcher import CPULauncher

OPTIONS = {"cpu_backend": "triton"}


class Block(nn.Module):
    def __init__(self, width=32, heads=4):
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        is_future = torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(1)
        weights = F.softmax((q @ k.mT / q.size(-1) ** 0.5).masked_fill(is_future, -torch.inf), -1)
        x = x + self.projection((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


@pytest.fixture
def launches(monkeypatch, tmp_path):
    """The CPU launches so far. Inductor starts with empty caches and compiles in this process."""
    from torch._inductor import config

    seen, launch = [], CPULauncher.__call__
    monkeypatch.setattr(CPULauncher, "__call__", lambda *arguments: seen.append(launch(*arguments)))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    # The last setting spares Inductor from probing the C++ compiler, which takes many seconds.
    with config.patch({"compile_threads": 1, "cpp.vec_isa_ok": False}):
        yield seen
    torch.compiler.reset()


def test_a_transformer_block_forward_and_backward(launches):
    torch.manual_seed(0)
    block, x, gradient = Block(), torch.randn(2, 12, 32, requires_grad=True), torch.randn(2, 12, 32)
    leaves = [x, *block.parameters()]
    expected = block(x)

    actual = torch.compile(block, fullgraph=True, options=OPTIONS)(x)
    forward_launches = len(launches)
    gradients = torch.autograd.grad(actual, leaves, gradient)

    assert 0 < forward_launches < len(launches)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, leaves, gradient))


def test_compile_workers_find_the_back_end(launches, monkeypatch):
    from torch._inductor import async_compile, config

    def compile_here(*arguments):
        pytest.fail("a kernel was compiled in the parent process")

    def function(x):
        return torch.tanh(x * 2).sum(-1)

    x = torch.randn(8, 40)
    with config.patch(compile_threads=2):
        try:
            async_compile.AsyncCompile.wait_pool_ready()
            monkeypatch.setattr("gems.interop.triton_backend.compiler.simplify", compile_here)
            torch.testing.assert_close(torch.compile(function, options=OPTIONS)(x), function(x))
        finally:
            async_compile.shutdown_compile_workers()
    assert launches
