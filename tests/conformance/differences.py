"""Every known difference from stock, with its reason. Anything else fails the suite.

An entry is for a case where stock is wrong or promises nothing. A bug of gems' does not belong here.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch.backends.cpu import get_cpu_capability

import gems

from .calls import stem


@dataclass(frozen=True)
class Difference:
    ops: str  # overloads, or stems for all forms of an op
    reason: str
    rules: dict = field(default_factory=dict)  # changes to `compare.Rules`; none drops the case
    when: Callable = lambda case: True


def _without_total_weight(outcome):
    outcome.result[1].zero_()
    return outcome


def _except_where(is_excused):
    """Rules that compare a pointwise result at all other elements. `is_excused` takes the operands."""

    def normalise(outcome):
        operands = [value for name, value in outcome.call.kwargs.items() if name != "out"]
        wide = (torch.as_tensor(each, dtype=torch.float64, device=outcome.result.device) for each in operands)
        outcome.result.detach().masked_fill_(is_excused(*wide), 0)
        return outcome

    return {"normalise": normalise}


def _infinite_mean_as_nan(outcome):
    mean = outcome.result[1]
    mean.masked_fill_(mean.isinf(), torch.nan)
    return outcome


BESSELS = "special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1"

CHEBYSHEV = " ".join(f"special_{s}chebyshev_polynomial_{kind}" for s in ("", "shifted_") for kind in "tuvw")

DIFFERENCES = [
    Difference(
        "_scaled_dot_product_flash_attention_for_cpu",
        "OpInfo's scores saturate the softmax, and what is left of a gradient is rounding, on both sides."
        " test_a_saturated_softmax_is_as_accurate_as_torchs compares the size of the two errors.",
        {"values": False},
        lambda case: case.kind == "gradient" and bool((case.call.kwargs["query"].abs() > 4).any()),
    ),
    Difference(
        """_flash_attention_forward _flash_attention_backward _scaled_dot_product_flash_attention
        _scaled_dot_product_flash_attention_backward _scaled_dot_product_efficient_attention
        _scaled_dot_product_efficient_attention_backward _scaled_dot_product_cudnn_attention
        _scaled_dot_product_cudnn_attention_backward""",
        "Stock has no fp64 form to measure both sides by, and returns an uninitialised random state."
        " tests/ops/test_attention_back_ends.py compares the values with an fp64 formula.",
        {"values": False},
    ),
    Difference(
        f"{CHEBYSHEV} special_laguerre_polynomial_l special_legendre_polynomial_p",
        "At NaN stock skips its recurrence and returns a variable that it never set; gems gives NaN.",
        _except_where(lambda x, n: x.isnan()),
    ),
    Difference(
        "special_chebyshev_polynomial_u special_chebyshev_polynomial_w special_laguerre_polynomial_l",
        "Among the roots of a high degree both sides are right only in absolute terms, and fp64 has no"
        " wider type to measure them by. test_polynomials_of_high_degree compares them that way.",
        _except_where(lambda x, n: x.isnan() | ((x.abs() <= 2) & (n >= 20))),
        lambda case: (case.kind, case.dtype) == ("special", torch.float64),
    ),
    Difference(
        "elu_backward",
        "With torch 2.11 on AVX-512, stock's product overflows on its way to a finite result.",
        when=lambda case: (
            case.kind == "special"
            and (torch.__version__ < "2.13" or get_cpu_capability() == "AVX512")
            and gems.device().type == "cpu"
        ),
    ),
    Difference(
        "special_zeta",
        "For an exponent beyond 1e13 stock multiplies an overflow by 0; gems gives the limit, not NaN.",
        _except_where(lambda exponent, shift: exponent > 1e13),
    ),
    Difference(
        "igamma igammac",
        "For a shape near the largest fp64 stock's series overflows to NaN; gems gives the limit.",
        when=lambda case: (case.kind, case.dtype) == ("special", torch.float64),
    ),
    Difference(
        "igammac",
        "For a shape near 0 the result is about as small, and stock's is right only in absolute terms.",
        {"elementwise": False},
        lambda case: case.kind == "special",
    ),
    Difference(
        BESSELS,
        "In fp64 stock is right to only about 1e-6, and loses the phase of a huge argument."
        " test_pointwise_special.py holds gems to mpmath.",
        {"ulps": 1e-5 / torch.finfo(torch.float64).eps}
        | _except_where(lambda x: x.isfinite() & (x.abs() > 1e15)),
        lambda case: case.call.kwargs["self"].dtype == torch.float64,
    ),
    Difference(
        BESSELS,
        "The same, for integers. Their fp64 truth is stock's too, and cannot be nudged to allow for that.",
        {"ulps": 1e-5 / torch.finfo(torch.float32).eps} | _except_where(lambda x: x.abs() > 1e6),
        lambda case: not case.call.kwargs["self"].is_floating_point(),
    ),
    Difference(
        "var_mean std_mean",
        "Beside an infinity stock's running mean is NaN, unless that comes last. gems' is always NaN.",
        {"normalise": _infinite_mean_as_nan},
        lambda case: case.kind == "non-finite",
    ),
    Difference(
        "_embedding_bag _embedding_bag_forward_only",
        "Only the op's own backward reads the other results, and stock's vary with its fast paths."
        " test_either_pass_of_embedding_bag_may_be_torchs hands them from each side to the other.",
        {"ignored": (1, 2, 3)},
    ),
]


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


# Stock dies of SIGFPE on the least integer divided by -1.
DIVIDES = {"div", "floor_divide", "fmod", "gcd", "lcm", "remainder"}


def is_fatal_to_stock(name, arguments):
    """Derived calls that would take the process down."""
    if name.startswith("_native_batch_norm_legit.no_stats"):
        return not arguments["training"]  # reads the statistics that it does not have
    if "upsample_bi" in name and name.endswith("out"):
        return arguments["self"].dtype == torch.uint8  # overruns an out= that is laid out unlike the input
    if stem(name) == "arange":
        return abs(arguments["end"] - arguments.get("start", 0)) > 1e6 * abs(arguments.get("step") or 1)
    return False


def apply_differences(case, rules):
    """The rules for this case, or None if it cannot be compared."""
    names = {case.call.name, stem(case.call.name)}
    for difference in DIFFERENCES + CUDA_DIFFERENCES * (gems.device().type == "cuda"):
        if names & set(difference.ops.split()) and difference.when(case):
            if not difference.rules:
                return None
            rules = replace(rules, **difference.rules)
    return rules
