"""Models from transformers train on gems as they do on stock torch."""

import pytest
import torch

import gems
from gems.tools.coverage import measure
from tests.support import DEVICE

from . import zoo

STEPS = 5


def train(model, batch):
    # AdamW's usual eps and squared gradients vanish in fp16.
    eps = 1e-3 if model.dtype == torch.float16 else 1e-8
    optimiser, losses = torch.optim.AdamW(model.parameters(), lr=1e-3, eps=eps), []
    for _ in range(STEPS):
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return torch.tensor(losses, dtype=torch.float64)


def train_on_gems(recipe, dtype):
    model, batch = zoo.build(recipe, DEVICE, dtype)
    with gems.use_gems(force=True), measure() as coverage:
        losses = train(model, batch)
    assert coverage.share >= 0.99, coverage.report()
    assert losses[-1] < losses[0]
    return losses


@pytest.mark.parametrize(
    "recipe",
    [pytest.param(zoo.gpt2, marks=pytest.mark.quick), zoo.llama, zoo.bert, zoo.t5, zoo.resnet, zoo.vit],
)
def test_fp32_losses_are_stocks(recipe):
    stock = train(*zoo.build(recipe, DEVICE))
    torch.testing.assert_close(train_on_gems(recipe, torch.float32), stock, rtol=0, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("recipe", [zoo.gpt2, zoo.llama])
def test_half_losses_are_as_near_to_fp32_as_stocks(recipe, dtype):
    truth = train(*zoo.build(recipe, DEVICE))
    stock_error = (train(*zoo.build(recipe, DEVICE, dtype)) - truth).abs().max()
    assert (train_on_gems(recipe, dtype) - truth).abs().max() <= 2 * stock_error + 1e-3
