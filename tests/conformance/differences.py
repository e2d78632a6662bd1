"""Every known difference from stock, with its reason. Anything else fails the suite.

An entry is for a case where stock is wrong or promises nothing. A bug of gems' does not belong here.
"""

from dataclasses import replace

import torch

import gems

from .calls import stem
from .cuda_differences import CUDA_DIFFERENCES, is_fatal_to_stock_cuda
from .difference import CHEBYSHEV, Difference


def _with_true_infinite_means(outcome):
    """Only where the mean is NaN, and the row's sum is infinite."""
    mean, arguments = outcome.result[1], outcome.call.kwargs
    true = arguments["self"].detach().double().mean(arguments.get("dim")).view(mean.shape)
    mean.copy_(torch.where(mean.isnan() & true.isinf(), true, mean))
    return outcome


def _saturates_the_softmax(case):
    return bool((case.call.kwargs["query"].abs() > 4).any())


def _beside_the_terms_that_cancel(outcome):
    """Adds the terms' size to the gradients of queries and keys, so that errors are relative to it."""
    q, k, v = (outcome.call.kwargs[name].detach() for name in ("query", "key", "value"))
    scale = abs(outcome.call.kwargs.get("scale") or q.shape[-1] ** -0.5)
    size = scale * max(q.abs().max(), k.abs().max()) * v.abs().sum(-1).max()
    field = "result" if "backward" in outcome.call.name else "gradients"
    values = getattr(outcome, field)
    return replace(outcome, **{field: (*(each + size for each in values[:2]), *values[2:])})


def _in_the_precision_of_the_queries(outcome):
    """That holds for the logsumexp too. The results that are no floats are the unset random state."""

    def comparable(value):
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(outcome.call.kwargs["query"].dtype) if value.is_floating_point() else torch.zeros(())

    return replace(outcome, result=tuple(map(comparable, outcome.result)))


def _without_padding_of_alpha(outcome):
    (losses, alpha), arguments = outcome.result, outcome.call.kwargs
    alpha, lengths = alpha.detach().clone(), (arguments["input_lengths"], arguments["target_lengths"])
    for own, steps, labels in zip(alpha, *lengths, strict=True):
        own[steps:], own[:, 2 * labels + 1 :] = 0, 0
    return replace(outcome, result=(losses, alpha))


def _is_special_fp64(case):
    return (case.kind, case.dtype) == ("special", torch.float64)


def _computes_trigamma(case):
    order = case.call.kwargs.get("n", 0)
    return order == 1 or (order == 0 and case.kind == "gradient")


GPU_ATTENTION = """_flash_attention_forward _flash_attention_backward _scaled_dot_product_flash_attention
_scaled_dot_product_flash_attention_backward _scaled_dot_product_efficient_attention
_scaled_dot_product_efficient_attention_backward _scaled_dot_product_cudnn_attention
_scaled_dot_product_cudnn_attention_backward"""
BESSELS = "special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1"

DIFFERENCES = [
    Difference(
        "_fused_sgd",
        "In half types, stock's CPU vector loop reads past the momentum and never stores the parameter."
        " test_sgd_in_half_types_rounds_the_fp32_step holds the values.",
        when=lambda case: (
            gems.device().type == "cpu"
            and any(each.dtype.itemsize == 2 and each.numel() >= 8 for each in case.call.kwargs["self"])
        ),
    ),
    Difference(
        "_softmax _safe_softmax",
        "Where a probability is nearly 1 its gradient cancels, on both sides, and the median gradient is far"
        " below the terms. test_a_softmax_gradient_is_as_accurate_as_torchs compares the two errors.",
        {"typical": torch.mean},
        lambda case: case.kind == "gradient",
    ),
    Difference(
        "_scaled_dot_product_flash_attention_for_cpu",
        "OpInfo's scores saturate the softmax. The gradients of queries and keys then cancel, on both sides,"
        " and are right only relative to their terms. test_a_saturated_softmax_is_as_accurate_as_torchs"
        " compares the size of the two errors.",
        {"normalise": _beside_the_terms_that_cancel},
        lambda case: case.kind == "gradient" and _saturates_the_softmax(case),
    ),
    Difference(
        GPU_ATTENTION,
        "Stock has no fp64 form to measure both sides by, so the bound holds both sides' errors, relative to"
        " the largest element. Stock also returns an uninitialised random state.",
        {"normalise": _in_the_precision_of_the_queries, "typical": torch.max, "ulps": 4},
    ),
    Difference(
        GPU_ATTENTION,
        "In fp32 the rounding of the scores, which the exponential magnifies, is the larger error.",
        {"ulps": 1024},
        lambda case: case.call.kwargs["query"].dtype == torch.float32,
    ),
    Difference(
        GPU_ATTENTION,
        "Gradients cancel in a saturated softmax, as on a CPU.",
        {
            "normalise": lambda outcome: _beside_the_terms_that_cancel(
                _in_the_precision_of_the_queries(outcome)
            )
        },
        _saturates_the_softmax,
    ),
    Difference(
        f"{CHEBYSHEV} special_laguerre_polynomial_l special_legendre_polynomial_p",
        "At NaN stock skips its recurrence and returns a variable that it never set; gems gives NaN.",
        excused=lambda x, n: x.isnan(),
    ),
    Difference(
        "special_chebyshev_polynomial_u special_chebyshev_polynomial_w special_laguerre_polynomial_l",
        "Among the roots of a high degree both sides are right only in absolute terms, and fp64 has no"
        " wider type to measure them by. test_polynomials_of_high_degree compares them that way.",
        when=_is_special_fp64,
        excused=lambda x, n: (x.abs() <= 2) & (n >= 20),
    ),
    Difference(
        "fmod remainder",
        "Where the quotient overflows, stock gives NaN in its vector loop and the remainder in its tail."
        " test_a_remainder_of_a_quotient_that_overflows holds gems to Python's.",
        when=lambda case: _is_special_fp64(case) and gems.device().type == "cpu",
        excused=lambda x, y: x.isfinite() & (y != 0) & (x / y).isinf(),
    ),
    Difference(
        "gelu gelu_backward",
        "Far below 0 stock's 1 + tanh cancels to nothing. test_the_tail_of_tanh_gelu holds gems to mpmath.",
        when=lambda case: _is_special_fp64(case) and case.call.kwargs.get("approximate") == "tanh",
        excused=lambda *operands: (operands[-1] > -22) & (operands[-1] < -7),
    ),
    Difference(
        "digamma polygamma",
        "Stock cuts trigamma's series short, at an error of 5e-10. test_polygamma holds gems to mpmath.",
        {"ulps": 1e-9 / torch.finfo(torch.float64).eps},
        lambda case: case.dtype == torch.float64 and _computes_trigamma(case),
    ),
    Difference(
        "special_zeta",
        "For an exponent beyond 1e13 stock multiplies an overflow by 0; gems gives the limit, not NaN.",
        excused=lambda exponent, shift: exponent > 1e13,
    ),
    Difference(
        "igamma igammac",
        "For a shape near the largest fp64 stock's series overflows to NaN; gems gives the limit.",
        when=_is_special_fp64,
        excused=lambda shape, x: shape.isfinite() & (shape > 1e300),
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
        {"ulps": 1e-5 / torch.finfo(torch.float64).eps},
        lambda case: case.call.kwargs["self"].dtype == torch.float64,
        excused=lambda x: x.isfinite() & (x.abs() > 1e15),
    ),
    Difference(
        BESSELS,
        "The same, for integers. Their fp64 truth is stock's too, and cannot be nudged to allow for that.",
        {"ulps": 1e-5 / torch.finfo(torch.float32).eps},
        lambda case: not case.call.kwargs["self"].is_floating_point(),
        excused=lambda x: x.abs() > 1e6,
    ),
    Difference(
        "tril.out triu.out",
        "Stock takes one stride for all batch dimensions of `out`, and writes past its end."
        " test_a_triangle_into_permuted_batches holds gems to the plain result.",
        when=lambda case: case.kind == "transposed" and case.call.kwargs["out"].dim() > 3,
    ),
    Difference(
        "var_mean std_mean",
        "Beside an infinity stock's running mean is NaN, unless that comes last."
        " test_the_mean_beside_an_infinity_is_that_infinity holds gems to the true mean.",
        {"normalise": _with_true_infinite_means},
        lambda case: case.kind == "non-finite",
    ),
    Difference(
        "_embedding_bag _embedding_bag_forward_only",
        "Only the op's own backward reads the other results, and stock's vary with its fast paths."
        " test_either_pass_of_embedding_bag_may_be_torchs hands them from each side to the other.",
        {"ignored": (1, 2, 3)},
    ),
    Difference(
        "_ctc_loss",
        "Past a sequence's steps and states stock may leave alpha unwritten; gems stores -inf.",
        {"normalise": _without_padding_of_alpha},
    ),
    Difference(
        "_ctc_loss",
        "On both sides a gradient is the exponential of a difference of logarithms in the hundreds, and fp64"
        " has no wider type to measure their rounding by. The backward op's own test has the usual bound.",
        {"ulps": 1e-11 / torch.finfo(torch.float64).eps},
        lambda case: (case.kind, case.dtype) == ("gradient", torch.float64),
    ),
]


# Stock dies of SIGFPE on the least integer divided by -1.
DIVIDES = {"div", "floor_divide", "fmod", "gcd", "lcm", "remainder"}


def is_fatal_to_stock(name, arguments):
    """Derived calls that would take the process down."""
    if gems.device().type == "cuda" and is_fatal_to_stock_cuda(name, arguments):
        return True
    if name.startswith("_native_batch_norm_legit.no_stats"):
        return not arguments["training"]  # reads the statistics that it does not have
    if "upsample_bi" in name and name.endswith("out"):
        return arguments["self"].dtype == torch.uint8  # overruns an out= that is laid out unlike the input
    if stem(name) == "arange":
        return abs(arguments["end"] - arguments.get("start", 0)) > 1e6 * abs(arguments.get("step") or 1)
    return False


def _without(is_excused, call, normalise):
    """Adds to `normalise` that the excused elements become 0. `call` still has the untouched inputs."""
    inputs = (call.kwargs.get(each.name) for each in call.function._schema.arguments if not each.is_out)
    operands = [each for each in inputs if isinstance(each, torch.Tensor | int | float)]

    def masked(outcome):
        wide = (torch.as_tensor(each, dtype=torch.float64, device=outcome.result.device) for each in operands)
        outcome.result.detach().masked_fill_(is_excused(*wide), 0)
        return normalise(outcome)

    return masked


def apply_differences(case, rules):
    """The rules for this case, or None if it cannot be compared."""
    names = {case.call.name, stem(case.call.name)}
    for difference in DIFFERENCES + CUDA_DIFFERENCES * (gems.device().type == "cuda"):
        if names & set(difference.ops.split()) and difference.when(case):
            if difference.drops_the_case:
                return None
            rules = replace(rules, **difference.rules)
            if difference.excused:
                rules = replace(rules, normalise=_without(difference.excused, case.call, rules.normalise))
    return rules
