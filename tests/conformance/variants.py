"""The same call in another dtype, another memory layout, or with awkward values."""

import math

import torch

from .calls import convert, map_tensors, stem
from .cuda_differences import without_endless_degrees
from .differences import DIVIDES

INF, NAN = math.inf, math.nan
SPECIAL_FLOATS = (
    NAN,
    INF,
    -INF,
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    -0.5,
    2,
    -2.5,
    3,
    1e-4,
    -1e-4,
    1e-20,
    20,
    -20,
    200,
    -200,
)
LONG = 70_001  # several blocks, several threads, and a tail
# Both sides take a step for each degree, so the largest int32 would take hours.
STEP_BY_STEP = {"special_laguerre_polynomial_l", "special_legendre_polynomial_p"}


def retyped(call, old, new):
    """With the tensors and dtype arguments that were `old` as `new`."""

    def values(tensor):
        if new == torch.float64 and tensor.is_floating_point():
            # Give fractions bits that a detour through fp32 would lose.
            wide = tensor.double()
            return wide.where(wide * 1024 == (wide * 1024).round(), wide * (1 + 2.0**-30 / 3))
        if new == torch.bool:
            return tensor > 0
        if not new.is_floating_point:
            tensor = tensor.nan_to_num(0, 0, 0).clamp(-(2**30), 2**30) if old.is_floating_point else tensor
        return (tensor.abs().long() if new == torch.uint8 else tensor).to(new)

    def retype(leaf):
        if isinstance(leaf, torch.Tensor):
            return convert(leaf, values) if leaf.dtype == old else leaf
        return new if leaf is old else leaf

    return call if old == new else call.map_leaves(retype)


def _placed(tensor, order, step=1):
    """The same values, with dimensions nested in `order` and, if `step` is 2, a gap beside each element."""
    shape = [tensor.shape[dim] for dim in order]
    memory = torch.full((*shape, step), 3, dtype=tensor.dtype, device=tensor.device)[..., -1]
    return memory.permute([order.index(dim) for dim in range(tensor.dim())]).copy_(tensor)


def stepped(tensor):
    return _placed(tensor, list(range(tensor.dim())), step=2)


def transposed(tensor):
    return _placed(tensor, list(reversed(range(tensor.dim()))))


def channels_last(tensor):
    return _placed(tensor, [0, *range(2, tensor.dim()), 1]) if tensor.dim() > 2 else transposed(tensor)


def _outs(call):
    return [argument.name for argument in call.function._schema.arguments if argument.is_out]


def _changed(call, names, function):
    return call.given(**{name: map_tensors(function, call.kwargs[name]) for name in names})


def _first_only(call, function):
    names = [name for name, value in call.kwargs.items() if isinstance(value, torch.Tensor | list)]
    return _changed(call, names[:1], function)


LAYOUTS = {
    "stepped": lambda call: call.map_tensors(stepped),
    "transposed": lambda call: call.map_tensors(transposed),
    "first-permuted": lambda call: _first_only(call, channels_last),
}
OUT_LAYOUTS = {
    "empty-out": lambda call: _changed(call, _outs(call), lambda out: out.new_empty(0)),
    "stepped-out": lambda call: _changed(call, _outs(call), stepped),
}


def layouts_of(op):
    has_out = any(argument.is_out for argument in op._schema.arguments)
    return OUT_LAYOUTS | LAYOUTS if has_out else LAYOUTS


def special_values(dtype, *, divides=False):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        return torch.tensor((*SPECIAL_FLOATS, info.max, info.min, info.tiny), dtype=torch.float64).to(dtype)
    info = torch.iinfo(dtype)
    # One division by zero would turn the whole case into an error.
    edges = (info.min + 1,) if divides else (0, info.min)
    values = (1, -1, 2, -2, 3, -7, 31, 100, info.max, *edges)
    return torch.tensor([value for value in values if value >= info.min], dtype=dtype)


def _operands(call):
    return [name for name, value in call.kwargs.items() if isinstance(value, torch.Tensor)]


def with_special_values(call):
    """For a pointwise op: every combination of special values, or every pair if there are many operands."""
    names = _operands(call)
    pools = [special_values(call.kwargs[name].dtype, divides=stem(call.name) in DIVIDES) for name in names]
    if stem(call.name) in STEP_BY_STEP and names[-1:] == ["n"] and pools[-1].dtype == torch.int32:
        pools[-1] = pools[-1].clamp(max=1000)
    count = math.prod(len(pool) for pool in pools[:3])
    index, grid, period = torch.arange(count), {}, 1
    for position, (name, pool) in enumerate(zip(names, pools, strict=True)):
        picks = index // period if position < 3 else index * position + index // len(pool)
        grid[name] = pool[picks % len(pool)].to(call.kwargs[name].device)
        period *= len(pool)
    return without_endless_degrees(call.given(**grid))


def lengthened(call):
    """For a pointwise op: the sample's values, shuffled out to many blocks."""
    generator = torch.Generator().manual_seed(0)

    def lengthen(tensor):
        return tensor.flatten()[torch.randint(tensor.numel(), (LONG,), generator=generator)]

    return _changed(call, _operands(call), lengthen)


def with_mixed_dtypes(call, dtype, other, *, zero_dim=False):
    """For a pointwise op: its last operand in another dtype. None if it has only one."""
    names = [name for name in _operands(call) if call.kwargs[name].dtype == dtype]
    if len(names) < 2:
        return None
    last = call.kwargs[names[-1]].flatten()[-1] if zero_dim else call.kwargs[names[-1]]
    return call.given(**{names[-1]: (last.double().abs().nan_to_num(1, 1).clamp(max=9) + 1.25).to(other)})


def with_non_finite(call):
    """NaN and both infinities here and there in the first tensor."""

    def sprinkle(values):
        flat = values.flatten().clone()
        flat[3::29], flat[1::23], flat[7::17] = NAN, INF, -INF
        return flat.view(values.shape)

    return _first_only(
        call, lambda tensor: convert(tensor, sprinkle) if tensor.is_floating_point() else tensor
    )
