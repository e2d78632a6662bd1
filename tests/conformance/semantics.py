"""What torch promises about each op's results, and so how they are compared."""

from dataclasses import replace

import torch

from .calls import stem, tensors
from .compare import Rules

# Ops that move, select or round values, and do no arithmetic on them.
MOVES = set(
    """_to_copy _unsafe_index alias_copy cat channel_shuffle clone constant_pad_nd copy diag_embed
    diagonal_backward diagonal_copy diagonal_scatter embedding expand_copy eye fill flip full full_like gather
    index index_copy index_fill index_select masked_fill masked_scatter masked_select narrow_copy new_full
    new_ones new_zeros ones ones_like permute_copy pixel_shuffle pixel_unshuffle reflection_pad1d
    reflection_pad2d reflection_pad3d repeat replication_pad1d replication_pad2d replication_pad3d roll rot90
    scalar_tensor select_backward select_scatter slice_backward slice_scatter stack t_copy take transpose_copy
    tril triu unfold_copy upsample_nearest1d upsample_nearest2d upsample_nearest3d view_copy where zero zeros
    zeros_like abs neg copysign ceil floor trunc""".split()
)
ORDERS = set(
    """_unique2 adaptive_max_pool2d adaptive_max_pool3d amax amin aminmax argmax argmin cummax cummin kthvalue
    max max_pool2d_with_indices max_pool3d_with_indices median min nanmedian sort topk""".split()
)
SELECTS = ORDERS | set(
    """clamp clamp_max clamp_min fmax fmin hardtanh maximum minimum mode nan_to_num nextafter relu sgn sign
    threshold unique_consecutive unique_dim""".split()
)
# Ops whose results are counts, or points of a grid.
DISCRETE = set(
    """histc fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask
    _fake_quantize_per_tensor_affine_cachemask_tensor_qparams _fake_quantize_learnable_per_tensor_affine
    _fake_quantize_learnable_per_channel_affine""".split()
)
KEEPS_ZERO_SIGNS = MOVES | {"mul", "reciprocal", "sqrt"}
# Ops whose handling of NaN and infinity is defined, besides the pointwise ones.
PROPAGATES = ORDERS | set(
    """_log_softmax _safe_softmax _softmax all any count_nonzero cumprod cumsum linalg_vector_norm
    logcumsumexp logsumexp mean nansum nonzero prod std sum var var_mean""".split()
)
UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
# Which of several equal elements these point at is left open.
TIES = {"kthvalue", "median", "mode", "nanmedian", "sort", "topk"}
# These are pointwise in all but torch's tag.
UNTAGGED_POINTWISE = set(
    """elu_backward floor_divide hardsigmoid_backward hardswish hardswish_backward hardtanh_backward
    leaky_relu_backward mish_backward softplus_backward softshrink_backward""".split()
)


def is_pointwise(name):
    packet = getattr(torch.ops.aten, stem(name), None)
    if packet is None or stem(name) in ORDERS | {"clone", "equal", "masked_fill"}:
        return False
    tagged = any(torch.Tag.pointwise in getattr(packet, each).tags for each in packet.overloads())
    return tagged or stem(name) in UNTAGGED_POINTWISE


def is_random(call):
    if torch.Tag.nondeterministic_seeded not in call.function.tags:
        return False
    takes = {argument.name for argument in call.function._schema.arguments}
    if "dropout_p" in takes:
        return call.kwargs.get("dropout_p", 0) != 0
    return call.kwargs.get("train") is not False and call.kwargs.get("training") is not False


def resolve_ties(outcome):
    """Replace each index by whether it points at its value, and is the only one that does."""
    source, dim = outcome.call.kwargs["self"], outcome.call.kwargs.get("dim", -1)
    values, indices = outcome.result
    if not source.dim() or not indices.numel():
        return outcome
    if indices.dim() < source.dim():
        values, indices = values.unsqueeze(dim), indices.unsqueeze(dim)
    inside = indices.clamp(0, source.shape[dim] - 1)
    uses = torch.zeros_like(source, dtype=torch.int64).scatter_add_(dim, inside, torch.ones_like(inside))
    pointed = source.gather(dim, inside)
    agrees = (pointed == values) | ((pointed != pointed) & (values != values))
    valid = (inside == indices) & (uses.gather(dim, inside) == 1) & agrees
    if outcome.call.kwargs.get("sorted") is False:
        values = values.sort(dim).values
    stand_ins = {id(outcome.result[0]): values, id(outcome.result[1]): valid}
    call = outcome.call.map_tensors(lambda tensor: stand_ins.get(id(tensor), tensor))
    return replace(outcome, result=(values, valid), call=call)


def rules_for(call, *, gradients=False):
    op = stem(call.name)
    rules = Rules(
        values=op not in UNINITIALISED and not is_random(call),
        exact=op in MOVES | SELECTS | DISCRETE and not gradients,
        zero_signs=op in KEEPS_ZERO_SIGNS and not gradients,
        # A gradient that was not asked for may be anything.
        ignored=tuple(index for index, wanted in enumerate(call.kwargs.get("output_mask", ())) if not wanted),
    )
    if op in TIES and len(call.function._schema.returns) == 2 and not call.kwargs.get("stable"):
        return replace(rules, normalise=resolve_ties)
    return rules


def _within(values, low, high):
    low, high = (torch.tensor(bound, dtype=torch.float64).to(values.dtype).item() for bound in (low, high))
    return ((values >= low) & (values <= high)).all()


def _draws_possible_categories(values, given):
    weights = given["self"]
    distinct = given.get("replacement") or (values.sort().values.diff() > 0).all()
    inside = _within(values, 0, weights.shape[-1] - 1)
    enough = (weights > 0).sum(-1, keepdim=True) >= (1 if given.get("replacement") else values.shape[-1])
    return distinct and inside and ((weights.gather(-1, values) > 0) | ~enough).all()


SUPPORTS = {
    "bernoulli": lambda values, given: ((values == 0) | (values == 1)).all(),
    "exponential": lambda values, given: (values >= 0).all(),
    "geometric": lambda values, given: (values >= 1).all(),
    "log_normal": lambda values, given: (values >= 0).all(),
    "multinomial": _draws_possible_categories,
    "poisson": lambda values, given: ((values >= 0) & (values == values.floor())).all(),
    "rand": lambda values, given: ((values >= 0) & (values < 1)).all(),
    "rand_like": lambda values, given: ((values >= 0) & (values < 1)).all(),
    "randint": lambda values, given: _within(values, given.get("low", 0), given["high"] - 1),
    "randperm": lambda values, given: values.sort().values.tolist() == list(range(given["n"])),
    "uniform": lambda values, given: _within(values, given.get("from", 0), given.get("to", 1)),
}


def outside_support(call, ours, stock):
    """For a random op: why gems' draws are impossible, or None."""
    values, theirs = tensors(ours.result)[0], tensors(stock.result)[0]
    if values.isnan().any() and theirs.isfinite().all():
        return "drew NaN"
    possible = SUPPORTS.get(stem(call.name))
    if possible and values.numel() and possible(theirs, call.kwargs) and not possible(values, call.kwargs):
        return f"drew impossible values: {values.flatten()[:8].tolist()}"
    return None
