"""Under `torch.use_deterministic_algorithms`, gems raises and warns exactly where torch does."""

import warnings

import pytest
import torch
import torch.nn.functional as F

import gems
from tests.support import DEVICE, make


def gradient(function, *shape):
    x = make(*shape).requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)


def unpool(rank):
    x = make(1, 2, *[2] * rank)
    return getattr(F, f"max_unpool{rank}d")(x, make.index(4, *x.shape), 2)


def resize(mode, rank, **options):
    return gradient(lambda x: F.interpolate(x, scale_factor=2, mode=mode, **options), 1, 2, *[3] * rank)


def pad(mode, rank):
    return gradient(lambda x: F.pad(x, [1, 1] * rank, mode), 1, 2, *[3] * rank)


ON_EVERY_DEVICE = {
    **{f"max_unpool{rank}d": lambda rank=rank: unpool(rank) for rank in (1, 2, 3)},
    "put_": lambda: make(5).put_(make.index(5, 3), make(3)),
    "put_ accumulating": lambda: make(5).put_(make.index(5, 3), make(3), accumulate=True),
}
ON_A_GPU = {
    **{
        pool.__name__: lambda pool=pool: gradient(lambda x: pool(x, 2), 2, 4, 4, 4)
        for pool in (F.avg_pool3d, F.max_pool3d, F.adaptive_avg_pool2d, F.adaptive_avg_pool3d)
        + (F.adaptive_max_pool2d, F.adaptive_max_pool3d)
    },
    **{
        mode: lambda mode=mode, rank=rank: resize(mode, rank)
        for mode, rank in [("nearest", 2), ("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)]
    },
    **{
        f"{mode}{rank}d": lambda mode=mode, rank=rank: pad(mode, rank)
        for mode in ("reflect", "replicate")
        for rank in (1, 2, 3)
    },
    "antialias": lambda: resize("bilinear", 2, antialias=True),
    "nll_loss": lambda: F.nll_loss(make(2, 3), make.index(3, 2)),
    "nll_loss2d": lambda: F.nll_loss(make(2, 3, 4, 4), make.index(3, 2, 4, 4)),
    "embedding_bag": lambda: gradient(lambda x: F.embedding_bag(make.index(5, 2, 3), x, mode="max"), 5, 4),
    "grid_sample": lambda: gradient(
        lambda x: F.grid_sample(x, make(1, 3, 3, 2), align_corners=True), 1, 2, 4, 4
    ),
    "bincount": lambda: torch.bincount(make.index(5, 9), make(9)),
    "median": lambda: make(3, 4).median(1),
    "nanmedian": lambda: make(3, 4).nanmedian(1),
    "kthvalue": lambda: make(3, 4).kthvalue(2),
    "cumsum": lambda: make(9).cumsum(0),
    "scatter_reduce": lambda: make(5).scatter_reduce(0, make.index(5, 3), make(3), "prod"),
    "scatter multiplying": lambda: make(5).scatter(0, make.index(5, 3), make(3), reduce="multiply"),
    "scatter adding": lambda: make(5).scatter(0, make.index(5, 3), 2.0, reduce="add"),
    "index_reduce": lambda: make(5).index_reduce(0, make.index(5, 3), make(3), "amax"),
}
CALLS = ON_EVERY_DEVICE | ({} if DEVICE.type == "cpu" else ON_A_GPU)


def alerts_of(call, warn_only):
    """The messages about determinism, from an error or from warnings."""
    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call()
    except RuntimeError as error:
        return [str(error).partition(",")[0]]
    finally:
        torch.use_deterministic_algorithms(False)
    return [str(each.message).partition(",")[0] for each in caught if "deterministic" in str(each.message)]


@pytest.mark.parametrize("warn_only", [False, True], ids=["raising", "warning"])
@pytest.mark.parametrize("name", CALLS)
def test_alerts_are_torchs(name, warn_only):
    expected = alerts_of(CALLS[name], warn_only)
    with gems.use_gems(force=True), gems.record() as calls:
        CALLS[name]()  # The plans of this call must notice the setting.
        assert calls.handled
        assert alerts_of(CALLS[name], warn_only) == expected
