"""Composite ops that gems leads to its own must look untouched to tracers, and after `disable`."""

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.backends.common import aot_autograd
from torch.fx.experimental.proxy_tensor import make_fx

import gems
from tests.support import DEVICE, make

on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="rms_norm is redirected only on a CPU")


class Block(torch.nn.Module):
    def forward(self, x):
        x = F.scaled_dot_product_attention(x, x, x)
        x = F.scaled_dot_product_attention(*[x[0, 0]] * 3, dropout_p=0.25)
        return F.dropout(F.rms_norm(x, [8]), 0.5)


def compiled(x):
    graphs = []
    torch._dynamo.reset()
    backend = aot_autograd(fw_compiler=lambda module, _: graphs.append(module) or module)
    torch.compile(Block(), backend=backend, fullgraph=True)(x.requires_grad_())
    return graphs[0]


TRACERS = {
    "export": lambda x: torch.export.export(Block(), (x,)),
    "core aten": lambda x: torch.export.export(Block(), (x,)).run_decompositions(),
    "functional": lambda x: torch.export.export(Block(), (x,)).run_decompositions({}),
    "make_fx": lambda x: make_fx(Block())(x),
    "make_fx in inference mode": torch.inference_mode()(lambda x: make_fx(Block())(x)),
    "symbolic make_fx": lambda x: make_fx(Block(), tracing_mode="symbolic")(x),
    "make_fx before dispatch": lambda x: make_fx(Block(), pre_dispatch=True)(x),
    "compile": compiled,
}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*boxed")
@pytest.mark.parametrize("tracer", TRACERS)
def test_tracing_gives_stocks_graph(tracer):
    def ops():
        graph = TRACERS[tracer](make(1, 2, 5, 8)).graph
        return [str(node.target) for node in graph.nodes if node.op == "call_function"]

    expected = ops()
    for force in (False, True):
        with gems.use_gems(force=force):
            assert ops() == expected


def fused_calls(function):
    with gems.record() as calls:
        function()
    return sorted(name for name in calls.handled if name.startswith("gems."))


@on_cpu
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_plain_enable_redirects_only_norms_that_record_no_gradient(mode):
    x, weight = make(5, 8), make(8).requires_grad_()

    def layer():
        return F.rms_norm(F.scaled_dot_product_attention(x, x, x), [8], weight)

    with gems.use_gems():
        assert fused_calls(mode()(layer)) == ["gems.rms_norm"]
        x.requires_grad_()
        assert fused_calls(layer) == []
        with gems.use_gems(force=True):
            assert fused_calls(layer) == ["gems.attention", "gems.rms_norm"]
        assert fused_calls(layer) == []
    assert fused_calls(mode()(layer)) == []


@on_cpu
def test_a_redirect_comes_and_goes_with_its_overload_and_leaves_other_devices_alone():
    x = make(5, 8)
    with gems.use_gems(only="native_layer_norm"):
        assert fused_calls(lambda: F.rms_norm(x, [8])) == ["gems.rms_norm"]
        assert F.rms_norm(x.to("meta"), [8]).is_meta
        with gems.use_gems(unused="native_layer_norm"):
            assert fused_calls(lambda: F.rms_norm(x, [8])) == []
