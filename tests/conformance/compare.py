"""Does gems' outcome differ from stock's?"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from .calls import describe, leaves, whole_storage
from .tolerance import Truth, nonzero_median, same, too_far, values_of


@dataclass(frozen=True)
class Rules:
    values: bool = True  # False for random and uninitialised results
    exact: bool = False
    zero_signs: bool = False
    elementwise: bool = False
    strides: bool = True
    message: bool = True
    ulps: float | None = None
    typical: Callable = nonzero_median  # of the sizes of a tensor's elements
    ignored: tuple = ()  # positions of results that mean nothing to a caller
    normalise: Callable = lambda outcome: outcome


def first_line(error):
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def difference(call, ours, stock, rules):
    """The first difference in a line, or None. `call` still has the untouched inputs."""
    if ours.error or stock.error:
        return _error_difference(ours.error, stock.error, rules)
    results = len(leaves(stock.result))
    if len(leaves(ours.result)) != results:
        return f"returned {describe(ours.result)}, stock {describe(stock.result)}"
    labels = [
        *(f"result {index}" for index in range(results)),
        *(f"tensor argument {index}" for index in range(len(call.tensors))),
        *(f"gradient {index}" for index in range(len(stock.gradients))),
    ]
    compared = [position for position in range(len(labels)) if position not in rules.ignored]

    mine, theirs = values_of(ours), values_of(stock)
    for position in compared:
        problem = _metadata_difference(mine[position], theirs[position], rules)
        if not problem and position < results:
            problem = _alias_difference(mine[position], theirs[position], ours.call, stock.call)
        if problem:
            return f"{labels[position]} {problem}"
    for index, (before, after) in enumerate(zip(call.tensors, ours.call.tensors, strict=True)):
        if _wrote_outside(before, after, ours.call) and not _wrote_outside(
            before, stock.call.tensors[index], stock.call
        ):
            return f"wrote to memory outside the elements of tensor argument {index}"
    if not rules.values:
        return None

    truth = Truth(call, bool(stock.gradients), rules.normalise)
    mine, theirs = values_of(rules.normalise(ours)), values_of(rules.normalise(stock))
    for position in compared:
        if problem := _value_difference(mine[position], theirs[position], truth, position, rules):
            return f"{labels[position]} {problem}"
    return None


def _error_difference(ours, stock, rules):
    if stock is None:
        return f"raised {type(ours).__name__}: {str(ours).strip()[:600]}"
    if ours is None:
        return f"did not raise; stock raises {first_line(stock)}"
    if type(ours) is not type(stock) or (rules.message and first_line(ours) != first_line(stock)):
        return f"raised {first_line(ours)}; stock raises {first_line(stock)}"
    return None


def _metadata_difference(ours, stock, rules):
    if not (isinstance(ours, torch.Tensor) and isinstance(stock, torch.Tensor)):
        return None if type(ours) is type(stock) else f"is {describe(ours)}, stock's {describe(stock)}"
    for name in ("dtype", "shape", "device", "layout", "requires_grad"):
        if getattr(ours, name) != getattr(stock, name):
            return f"has {name} {getattr(ours, name)}, stock's {getattr(stock, name)}"
    if rules.strides and stock.layout == torch.strided and stock.numel():
        dims = zip(stock.shape, ours.stride(), stock.stride(), strict=True)
        if any(size > 1 and mine != theirs for size, mine, theirs in dims):
            return f"of shape {tuple(stock.shape)} has strides {ours.stride()}, stock's {stock.stride()}"
    return None


def _address(tensor):
    plain = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and tensor.numel()
    return tensor.untyped_storage().data_ptr() if plain else None


def _sharers(tensor, call):
    address = _address(tensor)
    return [index for index, other in enumerate(call.tensors) if address and _address(other) == address]


def _alias_difference(ours, stock, our_call, stock_call):
    mine, theirs = _sharers(ours, our_call), _sharers(stock, stock_call)
    return None if mine == theirs else f"shares memory with tensor arguments {mine}, stock's with {theirs}"


def _wrote_outside(before, after, call):
    if not _address(before) or before.shape != after.shape or len(_sharers(after, call)) > 1:
        return False
    old, new = whole_storage(before), whole_storage(after)
    if len(old) == before.numel() or len(old) != len(new):
        return False
    changed = ~same(old, new)
    changed.as_strided(after.shape, after.stride(), after.storage_offset()).fill_(False)
    return bool(changed.any())


def _plain(value):
    if not isinstance(value, torch.Tensor):
        return torch.tensor(value, dtype=torch.float64)
    value = value.detach().to_dense().cpu().resolve_conj()
    return torch.view_as_real(value) if value.is_complex() else value


def _value_difference(ours, stock, truth, position, rules):
    if not isinstance(stock, torch.Tensor | float):
        return None if ours == stock else f"is {ours!r}, stock's {stock!r}"
    ours, stock, true = _plain(ours), _plain(stock), None
    wrong = ~same(ours, stock)
    if stock.is_floating_point():
        if not rules.exact and wrong.any():
            options = {"ulps": rules.ulps, "elementwise": rules.elementwise, "typical": rules.typical}
            wrong, true = too_far(ours, stock, truth, position, **options)
        if rules.zero_signs:
            wrong |= (ours == 0) & (stock == 0) & (ours.signbit() != stock.signbit())
    if not wrong.any():
        return None
    index = tuple(wrong.nonzero()[0].tolist())
    text = f"differs in {int(wrong.sum())} of {wrong.numel()}: at {list(index)} {ours[index].item()!r}"
    text += f", stock {stock[index].item()!r}"
    if true is not None and stock.dtype != torch.float64:
        text += f", fp64 {true[index].item()!r}"
    inputs = [tensor[index].item() for tensor in truth.call.tensors if tensor.shape == stock.shape]
    return f"{text} (inputs there: {str(inputs[:4])[1:-1]})" if inputs else text
