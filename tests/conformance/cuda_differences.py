"""Known differences from stock's CUDA kernels, on top of those in `differences.py`."""

import torch

from .difference import CHEBYSHEV, Difference


def _without_total_weight(outcome):
    outcome.result[1].zero_()
    return outcome


def _is_channels_last(x):
    return x.dim() == 4 and x.stride(1) < x.stride(3)


def _is_padded_and_channels_last(case):
    is_padded = torch.as_tensor(case.call.kwargs.get("padding", 0)).any()
    return bool(is_padded) and _is_channels_last(case.call.kwargs["self"])


CUDA_DIFFERENCES = [
    Difference(
        "avg_pool2d avg_pool2d_backward",
        "Stock's channels-last gradient forgets the padding. test_pooling.py holds gems to the CPU's.",
        {"values": False},
        lambda case: (
            (case.kind == "gradient" or "backward" in case.call.name) and _is_padded_and_channels_last(case)
        ),
    ),
    Difference(
        "avg_pool2d.out",
        "For a channels-last input stock gives `out` new strides, though it has the right shape.",
        {"strides": False},
        lambda case: _is_channels_last(case.call.kwargs["self"]),
    ),
    Difference(
        "_weight_norm_interface",
        "Stock's fp64 norm has only fp32's precision.",
        {"values": False},
        lambda case: case.dtype == torch.float64,
    ),
    Difference(
        f"{CHEBYSHEV} special_hermite_polynomial_h special_hermite_polynomial_he",
        "Stock casts the degree to int64, which C++ leaves undefined beyond its range. gems follows the CPU.",
        when=lambda case: bool((torch.as_tensor(case.call.kwargs["n"]).double() >= 2**63).any()),
    ),
    Difference(
        "nll_loss2d_forward.output",
        "Without a reduction stock leaves `total_weight` unwritten; gems stores 0.",
        {"normalise": _without_total_weight},
        lambda case: case.call.kwargs["reduction"] == 0,
    ),
    Difference(
        "median nanmedian",
        "Stock's kernel refuses more than 25 dimensions; gems has no such limit.",
        when=lambda case: case.call.kwargs["self"].dim() > 25,
    ),
    Difference(
        "channel_shuffle",
        "Stock takes a view that a transposed input does not allow, and raises.",
        when=lambda case: case.kind == "transposed",
    ),
    Difference(
        "_foreach_pow.ScalarAndTensor",
        "Stock's results are contiguous or like the exponents, depending on whether its fast path applies.",
        {"strides": False},
    ),
]


def is_fatal_to_stock_cuda(name, arguments):
    """Derived calls that would take the process down."""
    return False
