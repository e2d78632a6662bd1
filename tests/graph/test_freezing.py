"""`options={"freeze": True}`, and that without it changed weights are always seen."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn

import gems
from gems.graph import constants, panels
from tests.support import DEVICE, make

from .support import check, compiled, kernels, launches


def block():
    model = nn.Sequential(nn.Conv2d(20, 24, 3, padding=1), nn.BatchNorm2d(24), nn.ReLU(), nn.Conv2d(24, 8, 1))
    for each in (model[1].weight, model[1].bias, model[1].running_mean, model[1].running_var):
        nn.init.uniform_(each, 0.5, 2)
    return model.to(DEVICE).eval()


def images():
    return make(2, 20, 9, 8, low=-1, high=1)


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(48, width, device=DEVICE) for width in (64, 32, 32))

    def forward(self, x):
        return self.q(x), (self.k(x) * self.v(x)).sum(-1)


def test_batch_norm_is_folded_and_results_keep_their_layout(plans):
    check(block(), images(), freeze=True, tolerance=1e-5)
    assert not any("batch_norm" in op for _, ops in launches(plans[0]) for op in ops)


def test_products_of_one_input_become_one(plans):
    check(Projections(), make(2, 35, 48), freeze=True, tolerance=1e-4)
    assert kernels(plans[0]).count("tiled_product") == 1


CHANGES = {
    "in place": lambda model: model[1].running_var.mul_(2),
    "load_state_dict": lambda model: model.load_state_dict(block().state_dict()),
    "new parameter": lambda model: setattr(model[0], "weight", nn.Parameter(model[0].weight * 2)),
    "new data": lambda model: setattr(model[0].weight, "data", model[0].weight * 2),
}


@torch.no_grad()
def test_a_frozen_model_sees_changes_that_have_a_version_or_new_memory():
    model, x = block(), images()
    frozen = compiled(model, freeze=True)
    for name, change in CHANGES.items():
        before = frozen(x)
        change(model)
        assert not torch.allclose(model(x), before), name
        torch.testing.assert_close(frozen(x), model(x), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_without_freezing_even_a_change_through_data_is_seen():
    model, x = block(), images()
    plain = compiled(model)
    plain(x)
    model[0].weight.data.mul_(2)
    torch.testing.assert_close(plain(x), model(x), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_models_that_share_a_graph_keep_their_own_constants_until_they_go():
    forward, x = compiled(lambda model, x: model(x), freeze=True), images()
    first, second = block(), block()
    for model in (first, second, first, second):
        torch.testing.assert_close(forward(model, x), model(x), rtol=1e-4, atol=1e-4)
    held, weight = len(constants._shared), weakref.ref(second[0].weight)
    del second, model
    gc.collect()
    assert weight() is None and len(constants._shared) < held


def test_a_model_made_in_inference_mode():
    with torch.inference_mode():
        check(copy.deepcopy(block()), images(), freeze=True, tolerance=1e-5)


@torch.no_grad()
def test_a_result_that_depends_only_on_weights_is_the_callers_own():
    model = nn.Linear(8, 8, device=DEVICE)
    doubled = compiled(lambda: (model.weight * 2).T + 1, freeze=True)
    doubled().zero_()
    torch.testing.assert_close(doubled(), model.weight.T * 2 + 1)


def test_freezing_a_graph_with_gradients_warns_and_trains():
    model = nn.Linear(8, 8, device=DEVICE)
    with pytest.warns(UserWarning, match="does not freeze a graph that records gradients"):
        compiled(model, freeze=True)(torch.ones(3, 8, device=DEVICE)).sum().backward()
    torch.testing.assert_close(model.weight.grad, torch.full((8, 8), 3.0, device=DEVICE))


@pytest.mark.skipif(DEVICE.type != "cpu", reason="only a CPU packs panels")
@pytest.mark.parametrize(("rows", "width"), [(2, None), (9, 64), (100, 128)])
@torch.no_grad()
def test_products_read_their_weights_from_panels(rows, width, monkeypatch):
    widths, multiply = [], panels.matmul
    monkeypatch.setattr(
        panels, "matmul", lambda out, *rest: widths.append(out.shape[2]) or multiply(out, *rest)
    )
    linear = nn.Sequential(
        nn.Linear(130, 256), nn.GELU(), nn.Linear(256, 128, bias=False), nn.Linear(128, 70)
    )
    pointwise = nn.Sequential(nn.Conv2d(130, 256, 1), nn.ReLU(), nn.Conv2d(256, 128, 1, stride=2))
    calls = check(linear, make(rows, 130), freeze=True, tolerance=1e-4)
    assert calls.handled == {"addmm.default": 2, "mm.default": 1, "gelu.default": 1}
    check(pointwise, make(1, 130, rows, 1), freeze=True, tolerance=1e-4)
    assert widths == [width] * 3 if width else not widths


@torch.no_grad()
def test_panels_serve_other_sizes_and_changed_weights():
    model = nn.Linear(130, 256).to(DEVICE)
    frozen = compiled(model, dynamic=True, freeze=True)
    for rows in (9, 2, 300, 17):
        x = make(130, rows).T
        model.weight.mul_(-1)
        with gems.record() as calls:
            torch.testing.assert_close(frozen(x), model(x), rtol=1e-4, atol=1e-4)
        assert calls.handled == {"addmm.default": 1}
