"""A few training steps through the native entry. They need only torch, and suit an emulator."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gems
from gems.backends.selection import selected_backend
from gems.dispatch.native.availability import why_not_native
from tests.support import DEVICE, make

STEPS = 4


def train(images, labels):
    torch.manual_seed(0)
    with gems.use_gems(only=()):  # Both runs start from the same weights.
        model = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1),
            nn.Flatten(2),
            nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True),
            nn.Flatten(),
            nn.Linear(128, 5),
        ).to(DEVICE)
    optimiser, losses = torch.optim.AdamW(model.parameters(), lr=3e-3), []
    for _ in range(STEPS):
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return losses


@pytest.mark.skipif(gems.vendor() not in (gems.Vendor.ARM, gems.Vendor.NVIDIA), reason="no native entry")
@pytest.mark.parametrize("force", [False, True])
def test_losses_are_stocks(force):
    batch = make(6, 3, 4, 4, low=-1, high=1), make.index(5, 6)
    stock = train(*batch)
    with gems.use_gems(force=force), gems.record() as calls:
        losses = train(*batch)
    assert why_not_native(selected_backend()) is None
    assert losses == pytest.approx(stock, abs=1e-4) and losses[-1] < losses[0]
    if force:
        for name in ("convolution_backward", "native_layer_norm_backward", "gelu_backward", "mm"):
            assert calls.handled[f"{name}.default"] >= STEPS
    else:
        assert calls.handled or calls.fallbacks
