"""On NVIDIA, a batch of launches that comes again with the same addresses is replayed as a CUDA graph."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import gems

from .support import compiled

DEVICE = gems.device()
pytestmark = pytest.mark.skipif(DEVICE.type != "cuda" or not torch.version.cuda, reason="needs NVIDIA")


@pytest.fixture
def model():
    layers = (each for _ in range(4) for each in (torch.nn.Linear(64, 64), torch.nn.LayerNorm(64)))
    return torch.nn.Sequential(*layers).to(DEVICE).requires_grad_(False)


def batch(rows=8):
    return torch.randn(rows, 64, device=DEVICE)


def single_launches(call):
    with profile(activities=[ProfilerActivity.CUDA]) as profiled:
        call()
        torch.cuda.synchronize()
    return sum(event.name == "cuLaunchKernel" for event in profiled.events())


def test_a_replay_sees_new_inputs_and_changed_weights(model):
    ours, x = compiled(model), batch()
    assert single_launches(lambda: ours(x)) >= 8
    for _ in range(6):
        x.normal_()
        model[2].weight.data.normal_(std=0.1)
        torch.testing.assert_close(ours(x), model(x), rtol=1e-4, atol=1e-4)
    assert single_launches(lambda: ours(x)) == 0


def test_results_that_are_held_are_never_overwritten(model):
    ours, x = compiled(model), batch()
    for _ in range(4):
        ours(x)
    pairs = [(ours(x.normal_()), model(x)) for _ in range(8)]
    torch.testing.assert_close(*zip(*pairs, strict=True), rtol=1e-4, atol=1e-4)


def test_threads_on_streams_of_their_own_share_a_model(model):
    ours = compiled(model, dynamic=True)
    ours(batch())
    torch.cuda.synchronize()

    def work(rows):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(30):
                x = batch(rows)
                torch.testing.assert_close(ours(x), model(x), rtol=1e-4, atol=1e-4)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, (8, 8, 12)))


def test_the_users_own_graph_captures_a_compiled_model(model):
    ours, x, graph = compiled(model), batch(), torch.cuda.CUDAGraph()
    for _ in range(4):
        ours(x)
    with torch.cuda.graph(graph):
        results = [ours(x).sum() for _ in range(4)]
    x.normal_()
    graph.replay()
    torch.testing.assert_close(results, [model(x).sum()] * 4, rtol=1e-3, atol=1e-3)


def test_a_weight_that_loses_its_alignment_is_still_read_correctly(model):
    ours, x = compiled(model), batch()
    ours(x)
    model[0].weight.data = torch.randn(64 * 64 + 1, device=DEVICE)[1:].view(64, 64)
    torch.testing.assert_close(ours(x), model(x), rtol=1e-4, atol=1e-4)
