import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import gems
from tests.support import DEVICE, make


def layer(x, weight):
    return F.layer_norm(F.gelu(x @ weight), weight.shape[1:]).softmax(-1) * x


def agrees(function, served="mm.default", **tolerances):
    x, weight = make(6, 8, low=-1, high=1), make(8, 8, low=-1, high=1)
    expected = function(x.clone(), weight.clone())
    with gems.use_gems(force=True), gems.record() as calls:
        actual = function(x, weight)
    assert calls.handled[served]
    torch.testing.assert_close(actual, expected, check_stride=True, **tolerances)


def test_inference_mode():
    agrees(torch.inference_mode()(layer))


def test_double_backward():
    def curvature(x, weight):
        (gradient,) = torch.autograd.grad(layer(x.requires_grad_(), weight).sum(), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)

    agrees(lambda x, weight: curvature(x.double(), weight.double()))


def test_forward_mode():
    agrees(lambda x, weight: torch.func.jvp(layer, (x, weight), (x, weight)))


def test_vmap_of_grad():
    agrees(torch.func.vmap(torch.func.grad(lambda x, weight: layer(x[None], weight).sum()), (0, None)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_dropout_again(reentrant):
    x = make(500, low=1).requires_grad_()
    with gems.use_gems(force=True), gems.record() as calls:
        y = checkpoint(lambda x: F.dropout(x, 0.5), x, use_reentrant=reentrant)
        y.sum().backward()
    assert calls.handled["native_dropout.default"] == 2
    assert torch.equal(x.grad != 0, y != 0)


def test_in_place_changes_are_still_noticed_by_autograd():
    x = make(5).requires_grad_()
    with gems.use_gems(force=True), pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.exp().mul_(2).sum().backward()


def test_compile_with_a_graph_break():
    def broken(x, weight):
        x = layer(x, weight)
        torch._dynamo.graph_break()
        return F.dropout(layer(x, weight), 0.5, training=False)

    def compiled(x, weight):
        torch._dynamo.reset()
        y = torch.compile(broken, backend="aot_eager")(x.requires_grad_(), weight)
        return y, torch.autograd.grad(y.sum(), x)

    agrees(compiled)


def test_export():
    class Layer(torch.nn.Module):
        def forward(self, x, weight):
            return layer(x, weight)

    agrees(lambda *inputs: torch.export.export(Layer(), inputs).module()(*inputs))


def test_channels_last():
    def block(x, weight):
        image = x.view(2, 4, 2, 3).contiguous(memory_format=torch.channels_last)
        return F.relu(F.batch_norm(image, None, None, training=True)) + image

    agrees(block, served="native_batch_norm.default")


def test_sparse():
    agrees(
        lambda x, weight: (x.relu().to_sparse() * 2 + x.to_sparse()).coalesce() @ weight,
        served="relu.default",
    )


def test_meta():
    with gems.use_gems(force=True), gems.record() as calls:
        result = layer(torch.empty(6, 8, device="meta"), torch.empty(8, 8, device="meta"))
    assert result.is_meta and result.shape == (6, 8) and not calls.handled


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantised():
    def round_trip(x, weight):
        return torch.quantize_per_tensor(x, 0.01, 0, torch.qint8).clone().relu().dequantize() @ weight

    agrees(round_trip)


def test_the_profiler_sees_the_ops():
    x = make(6, 8)
    with gems.use_gems(force=True), gems.record() as calls, torch.profiler.profile() as profile:
        x + x
    assert calls.handled["add.Tensor"] == 1
    assert "aten::add" in {event.name for event in profile.events()}


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs CUDA")
def test_cuda_graphs_and_streams():
    x, weight, stream, graph = make(6, 8), make(8, 8), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with gems.use_gems(force=True), gems.record() as calls:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            layer(x, weight), torch.rand_like(x)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            result, noise = layer(x, weight), torch.rand_like(x)
    assert (calls.handled["mm.default"], calls.handled["uniform_.default"]) == (2, 2)
    draws = []
    for _ in range(2):
        x.add_(1)
        graph.replay()
        draws.append(noise.clone())
        torch.testing.assert_close(result, layer(x, weight))
    assert not torch.equal(*draws)


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs CUDA")
def test_cpu_and_cuda_together_and_tf32_only_when_allowed(allow_tf32_products):
    x = torch.full((128, 128), 1 + 2**-20)
    with gems.use_gems(force=True, devices=("cuda", "cpu")), gems.record() as calls:
        identity = torch.eye(128)
        on_cpu, on_gpu = x @ identity, x.cuda() @ identity.cuda()
        allow_tf32_products()
        rounded = x.cuda() @ identity.cuda()
    assert calls.handled["mm.default"] == 3
    assert torch.equal(on_cpu, x) and torch.equal(on_gpu.cpu(), x) and (rounded == 1).all()
