"""Calling a compiled function: other sizes, threads, errors, and what is left to torch."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import gems
from gems.graph import compiled as compiled_graphs
from gems.graph import scheduling
from tests.support import DEVICE, make

from .support import check, compiled, kernels

on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="a GPU asserts on the device")


def layer(x, weight):
    return F.layer_norm((x @ weight).tanh() + x, x.shape[-1:]).softmax(-1)


def test_one_plan_serves_many_sizes_and_few_are_kept(plans, monkeypatch):
    monkeypatch.setattr(compiled_graphs, "_MOST_INSTANCES", 5)
    graphs, init = [], compiled_graphs.CompiledGraph.__init__
    monkeypatch.setattr(
        compiled_graphs.CompiledGraph, "__init__", lambda *all: graphs.append(all[0]) or init(*all)
    )
    function, weight = compiled(layer, dynamic=True), make(48, 48) / 9
    for rows in range(70, 110):
        x = make(rows, 48) / 9
        torch.testing.assert_close(function(x, weight), layer(x, weight))
    assert len(graphs) == 1 and len(plans) <= 2 and len(graphs[0]._instances) == 5


def test_threads_share_a_function_and_results_stay_their_own():
    function, weight = compiled(layer), make(48, 48) / 9
    inputs = [make(300, 48) / 9 for _ in range(40)]
    function(inputs[0], weight)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: function(x, weight), inputs))
    torch.testing.assert_close(results, [layer(x, weight) for x in inputs])


@on_cpu
def test_the_number_of_threads_may_change():
    function, inputs, before = compiled(layer), (make(300, 48) / 9, make(48, 48) / 9), torch.get_num_threads()
    try:
        for threads in (1, 5, 2):
            torch.set_num_threads(threads)
            torch.testing.assert_close(function(*inputs), layer(*inputs))
    finally:
        torch.set_num_threads(before)


def test_an_op_that_gems_lacks_runs_in_torch_in_its_place(plans):
    def spectrum(x):
        return torch.linalg.qr(torch.fft.rfft(x * 2).abs() + 1).R.sin()

    check(spectrum, make(6, 20) / 9, left_to_torch=["_fft_r2c.default", "abs.default", "linalg_qr.default"])
    assert kernels(plans[0]) == ["elementwise", "torch", "torch", "elementwise", "torch", "elementwise"]
    assert "linalg_qr.default: no kernel" in plans[0]


def test_a_size_that_depends_on_data_leaves_the_graph_to_torch():
    x = make(30)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), gems.record() as calls:
        torch.testing.assert_close(compiled(lambda x: x.nonzero() * 2)(x), x.nonzero() * 2)
    assert ("nonzero.default", "a size depends on data") in calls.fallbacks


@on_cpu
def test_a_bad_index_raises_torchs_error_and_changes_nothing():
    def look_up(table, indices, count):
        count += 1
        return F.embedding(indices, table) * 2

    function, table, count = compiled(look_up), make(5, 8), torch.zeros(())
    with pytest.raises(IndexError, match="index out of range in self"):
        function(table, torch.tensor([1, 5]), count)
    assert count == 0
    torch.testing.assert_close(function(table, torch.tensor([1, 4]), count), table[[1, 4]] * 2)
    assert count == 1


@on_cpu
def test_an_infinity_in_winograd_gets_torchs_result():
    x, weight = make(2, 64, 14, 14), make(64, 64, 3, 3)
    x[1, 3, 5, 5] = torch.inf
    with gems.record() as calls:
        actual = compiled(F.conv2d)(x, weight)
    torch.testing.assert_close(actual, F.conv2d(x, weight), rtol=0, atol=0, equal_nan=True)
    assert calls.fallbacks == {("convolution.default", "invalid value"): 1}


@pytest.mark.parametrize("random", ["torch", "fast"])
def test_random_ops_follow_the_rule_of_enable(random):
    def noisy(x):
        return F.dropout(x, 0.5) + torch.rand_like(x)

    function, x, results = compiled(noisy, random=random), torch.ones(4000, device=DEVICE), []
    with gems.record() as calls:
        for each in (noisy, function, function):
            torch.manual_seed(3)
            results.append(each(x))
    stock, first, again = results
    assert torch.equal(first, again) and not torch.equal(first, function(x))
    assert torch.equal(first, stock) == (random == "torch") == bool(calls.fallbacks)
    assert abs(first.mean() - 1.5) < 0.1


def test_a_cache_is_updated_in_place(plans):
    def append(cache, position, row):
        return cache.index_copy_(0, position, row * 2).sum(0)

    cache, position, row = torch.zeros(50, 8, device=DEVICE), torch.tensor([3], device=DEVICE), make(1, 8)
    version = cache._version
    torch.testing.assert_close(compiled(append)(cache, position, row), row[0] * 2)
    assert cache._version > version and torch.equal(cache[3], row[0] * 2) and cache.count_nonzero() == 8
    assert "copy_" not in plans[0].replace("index_copy_", "")


def test_a_backward_pass_frees_activations_as_it_goes(monkeypatch):
    monkeypatch.setattr(scheduling, "_BYTES_BETWEEN_FREES", 0)
    saved, alive = [], []

    @torch.library.custom_op("gems_test::probe", mutates_args=())
    def probe(x: torch.Tensor) -> torch.Tensor:
        alive.append(sum(each() is not None for each in saved))
        return x.clone()

    probe.register_fake(torch.empty_like)
    probe.register_autograd(lambda ctx, grad: probe(grad))
    x, weights = make(9, 8).requires_grad_(), [(make(8, 8) / 9).requires_grad_() for _ in range(3)]

    def unpack(tensor):
        saved.append(weakref.ref(copy := tensor.clone()))
        return copy

    def network(x):
        return ((probe(x) @ weights[0]).tanh() @ weights[1]).tanh() @ weights[2]

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, unpack):
        loss = compiled(network)(x).sum()
    gradients = torch.autograd.grad(loss, [x, *weights])
    assert alive[-1] < len(saved) / 2
    torch.testing.assert_close(gradients, torch.autograd.grad(network(x).sum(), [x, *weights]))


def test_the_plan_is_printed_on_request(capsys, monkeypatch):
    monkeypatch.setenv("GEMS_PRINT_PLAN", "1")
    compiled(lambda x: x.sin().cos())(make(5))
    assert capsys.readouterr().err.splitlines() == [
        "gems: inference graph: launches 1, native calls 1, ops left to torch 0, workspace 0 bytes",
        "  elementwise          sin, cos",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"frozen": True}}, "no option 'frozen'; it has freeze"),
        ({"options": {"freeze": "no"}}, "freeze must be True or False"),
        ({"options": {"random": "quick"}}, 'random must be "torch" or "fast"'),
        ({"mode": "max-autotune"}, "mode='max-autotune' is Inductor's"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend="gems", **settings)(make(5))


@on_cpu
def test_an_input_is_updated_once_when_torch_takes_over():
    def counting(x, weight, total):
        doubled = x * 2
        total.add_(doubled)
        return F.conv2d(doubled, weight)

    x, weight, total = make(2, 64, 14, 14), make(64, 64, 3, 3), torch.zeros(2, 64, 14, 14)
    x[1, 3, 5, 5] = torch.inf
    with gems.record() as calls:
        compiled(counting)(x, weight, total)
    assert ("convolution.default", "invalid value") in calls.fallbacks and torch.equal(total, x * 2)
