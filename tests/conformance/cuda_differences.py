"""Known differences from stock's CUDA kernels, on top of those in `differences.py`."""

import platform
from dataclasses import replace

import torch

from .difference import Difference
from .semantics import resolve_ties


def _without_total_weight(outcome):
    outcome.result[1].zero_()
    return outcome


def _with_frequencies_for_modes(outcome):
    x, dim = outcome.call.kwargs["self"], outcome.call.kwargs.get("dim", -1)
    if not x.dim() or not x.numel():
        return outcome
    outcome = resolve_ties(outcome)
    values, are_valid = outcome.result
    counts = (x == values).sum(dim, keepdim=True)
    call = outcome.call.map_tensors(lambda tensor: counts if tensor is values else tensor)
    return replace(outcome, result=(counts, are_valid), call=call)


def _without_aligned_gradients(outcome):
    for grad in outcome.call.kwargs["grads"]:
        if grad.numel() % 4 == 0:
            grad.zero_()
    return outcome


def _unrequested_results_of_unique(positions):
    def are_unrequested(case):
        requested = (True, case.call.kwargs.get("return_inverse"), case.call.kwargs.get("return_counts"))
        return case.dtype == torch.bool and not any(requested[position] for position in positions)

    reason = "Of bools, stock gives None or values for the results that nobody asked for. gems' are empty."
    return Difference("_unique2", reason, {"ignored": positions}, are_unrequested)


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
        "nll_loss2d_forward",
        "Without a reduction stock leaves `total_weight` unwritten; gems stores 0.",
        {"normalise": _without_total_weight},
        lambda case: case.call.kwargs["reduction"] == 0,
    ),
    Difference(
        "median nanmedian",
        "Stock's kernel refuses 25 dimensions or more; gems has no such limit.",
        when=lambda case: case.call.kwargs["self"].dim() >= 25,
    ),
    Difference(
        "mode",
        "Among equally frequent values stock's choice depends on its threads. gems takes the least, as on"
        " a CPU: test_the_mode_is_the_least_of_the_most_frequent_values.",
        {"normalise": _with_frequencies_for_modes},
    ),
    Difference(
        "channel_shuffle",
        "Stock takes a view that a transposed input does not allow, and raises.",
        when=lambda case: case.kind == "transposed",
    ),
    Difference(
        "native_batch_norm.out _native_batch_norm_legit.out _native_batch_norm_legit.no_stats_out",
        "In training stock fails an internal assertion on saved statistics with gaps; gems fills them.",
        when=lambda case: case.kind == "stepped-out" and case.call.kwargs["training"],
    ),
    Difference(
        "native_group_norm_backward",
        "Stock takes a view that a channels-last gradient does not allow, and raises.",
        when=lambda case: case.kind == "first-permuted",
    ),
    Difference(
        "_foreach_pow.ScalarAndTensor",
        "Stock's results are contiguous or like the exponents, depending on whether its fast path applies.",
        {"strides": False},
    ),
    Difference(
        "_fused_adagrad",
        "Stock writes an unscaled gradient back only if its size is no multiple of 4. gems always does.",
        {"normalise": _without_aligned_gradients},
        lambda case: case.call.kwargs.get("grad_scale") is not None,
    ),
    Difference(
        "ldexp",
        "Both sides take the power of an fp32 exponent in fp32, with libdevices that differ in its last bit.",
        {"ulps": 2**30},
        lambda case: case.dtype == torch.float64 and case.call.kwargs["other"].dtype == torch.float32,
    ),
    Difference(
        "grid_sampler_2d_backward",
        "Beyond the border a bicubic grid's gradient cancels to rounding noise, which can be its median.",
        {"typical": torch.mean},
        lambda case: case.dtype == torch.float64 and case.call.kwargs["interpolation_mode"] == 2,
    ),
    Difference(
        "special_shifted_chebyshev_polynomial_u.x_scalar special_shifted_chebyshev_polynomial_u.x_scalar_out",
        "The degree multiplies the error of an arc cosine. With one x for all elements, stock's may be tiny.",
        {"ulps": 64},
        lambda case: case.kind == "mixed",
    ),
    *map(_unrequested_results_of_unique, [(1,), (2,), (1, 2)]),
]


def is_fatal_to_stock_cuda(name, arguments):
    """Derived calls that would take the process down."""
    if name.startswith("_scaled_dot_product_cudnn_attention"):  # SIGSEGV; sdpa never sends it such a call
        return any(arguments[each].stride(-1) != 1 for each in ("query", "key", "value"))
    if name in ("_embedding_bag.default", "_embedding_bag_forward_only.default"):
        # It ignores their strides, and asserts on what it reads instead. `embedding_bag` copies them first.
        return not (arguments["indices"].is_contiguous() and arguments["offsets"].is_contiguous())
    return False


def without_endless_degrees(call):
    """On CUDA and on aarch64, stock takes a degree beyond int64 for the largest one, and may count up to it.

    aarch64 also takes NaN for 0. C++ leaves both casts undefined. gems follows x86, where they are negative.
    """
    n = call.kwargs.get("n")
    if "polynomial" not in call.name or not isinstance(n, torch.Tensor):
        return call
    if n.is_cpu and platform.machine() == "x86_64":
        return call
    return call.given(n=n.masked_fill((n.double() > 1e6) | (n.isnan() & n.is_cpu), 1))


def with_agreeing_statistics(call):
    """In eval mode stock's gradient reads the saved or the running variance, depending on the layout.

    A sample that was captured in another dtype has the two differ by its rounding.
    """
    if call.name != "native_batch_norm_backward.default" or call.kwargs["train"]:
        return call
    saved, variance = call.kwargs["save_invstd"], call.kwargs["running_var"]
    if saved is None or not saved.numel() or variance is None:
        return call
    return call.given(save_invstd=(variance.to(saved.dtype) + call.kwargs["eps"]).rsqrt())
