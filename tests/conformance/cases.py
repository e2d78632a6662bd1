"""Which calls test an overload, in each mode."""

import functools
import itertools
import zlib
from dataclasses import dataclass

import torch

import gems

from . import corpus, variants
from .calls import DTYPES, Call, overload, short, stem
from .capture import spread
from .capture_training import KINDS as TRAINING_KINDS
from .cuda_differences import with_agreeing_statistics
from .derive import derive, is_foreach, is_inplace, kinship, source_stems
from .differences import is_fatal_to_stock
from .outcome import run
from .samples import written_calls
from .semantics import PROPAGATES, TIES, is_pointwise, is_random

# OpInfos are sampled in four dtypes; the others are converted from their nearest.
CAPTURED_AS = {
    torch.float64: torch.float32,
    torch.float16: torch.bfloat16,
    torch.int64: torch.int32,
    torch.uint8: torch.int32,
}
MIXED_WITH = (torch.float64, torch.int64, torch.bfloat16, torch.uint8, torch.float32)


@dataclass(frozen=True)
class Effort:
    """How many of each kind of case an overload gets in one dtype."""

    captured: int
    written: int
    layouts: int
    awkward: int
    mixed: int
    errors: int
    gradients: int
    training: int = 0  # from modules, and as many from optimisers


FULL = Effort(captured=30, written=200, layouts=15, awkward=3, mixed=5, errors=30, gradients=3, training=30)
MAIN_DTYPE = Effort(captured=5, written=8, layouts=2, awkward=1, mixed=0, errors=6, gradients=1, training=4)
OTHER_DTYPE = Effort(captured=2, written=2, layouts=0, awkward=1, mixed=0, errors=0, gradients=0, training=1)


@dataclass(frozen=True)
class Case:
    id: str
    call: Call
    dtype: torch.dtype
    kind: str
    plain: Call | None = None  # the same values before their layout was changed


def rotation(name):
    """A number that differs between ops and is the same for all forms of one, so that they share kernels."""
    return zlib.crc32(stem(name).encode())


def device_type():
    return torch.device(gems.device()).type


def _captured(op, dtype):
    """Sources by how well they suit `op`: samples of its own OpInfo before calls made in passing."""
    found = [
        each for name in source_stems(op.__name__) for each in corpus.captured(name, device_type(), dtype)
    ]
    return [each for each in found if overload(each.name) is not None]


def _sources(op, dtype, count):
    """Up to `count` captured calls that `op` can be derived from, in this dtype."""
    found = _captured(op, CAPTURED_AS.get(dtype, dtype)) if dtype else _captured(op, None)
    if not found and dtype and not dtype.is_floating_point:
        # Stock has no integer form: a few calls show that gems has none either.
        found, count = _captured(op, torch.float32), min(count, 3)

    distance = functools.cache(lambda name: kinship(overload(name), op))

    def rank(each):
        return each.incidental, distance(each.name)

    chosen = []
    for _, group in itertools.groupby(sorted(found, key=rank), key=rank):
        for each in spread(list(group), count - len(chosen)):
            call = each.thaw()
            call = variants.retyped(call, each.dtype, dtype) if dtype else call
            if derive(call, op):
                chosen.append(call)
    return chosen


def _training_calls(op, dtype, count):
    """(kind, call) for up to `count` calls of this very overload by modules, and as many by optimisers."""
    for kind in TRAINING_KINDS:
        found = corpus.captured_in_training(kind, op.__name__, device_type(), CAPTURED_AS.get(dtype, dtype))
        for each in spread(found, count):
            yield kind, with_agreeing_statistics(variants.retyped(each.thaw(), each.dtype, dtype))


def _works(call):
    return all(tensor.numel() for tensor in call.tensors) and not run(call.copy()).error


def _size(call):
    return sum(tensor.dim() + (tensor.numel() > 8) for tensor in call.tensors)


def _awkward(op, dtype, sources, effort):
    """(kind, source) for special values, long rows and mixed dtypes."""
    if is_pointwise(op.__name__):
        for source in sources[: effort.awkward]:
            yield "special", variants.with_special_values(source)
        if sources and effort.layouts:
            yield "long", variants.lengthened(sources[0])
        others = [other for other in MIXED_WITH if other != dtype][: effort.mixed]
        for source, other, zero_dim in itertools.product(sources[:1], others, (False, True)):
            yield "mixed", variants.with_mixed_dtypes(source, dtype, other, zero_dim=zero_dim)
    elif stem(op.__name__) in PROPAGATES and dtype.is_floating_point:
        for source in sources[: 2 * effort.awkward]:
            yield "non-finite", variants.with_non_finite(source)


def _differentiable(call, dtype):
    """The call with its data requiring gradients, if stock can compute them."""
    op = call.function
    if not dtype.is_floating_point or op._schema.is_mutable or is_foreach(op) or is_random(call):
        return None
    if stem(call.name) in TIES and len(call.kwargs["self"].unique()) < call.kwargs["self"].numel():
        return None  # Either of two equal elements may get the gradient.
    first_only = call.copy()
    for tensor in first_only.tensors[:1]:
        tensor.requires_grad_(tensor.is_floating_point())
    every = call.copy().map_tensors(lambda tensor: tensor.requires_grad_(tensor.is_floating_point()))
    return next((each for each in (every, first_only) if not run(each.copy(), gradients=True).error), None)


def _calls(op, dtype, effort):
    written = [call for name in source_stems(op.__name__) for call in written_calls(name, dtype)]
    written = spread([call for call in written if derive(call, op)], effort.written)
    sources = [with_agreeing_statistics(each) for each in _sources(op, dtype, effort.captured)]
    for kind, group in (("opinfo", sources), ("written", written)):
        for source in group:
            yield kind, derive(source, op), None

    working = sorted(
        (each for each in sources + written if _works(derive(each, op))), key=_size, reverse=True
    )
    layouts = list(variants.layouts_of(op).items())
    for turn in range(min(effort.layouts, len(working) * len(layouts))):
        kind, change = layouts[(turn + rotation(op.__name__)) % len(layouts)]
        plain = derive(working[turn // len(layouts) * 3 % len(working)], op)
        if plain.tensors and not is_fatal_to_stock(plain.name, (changed := change(plain)).kwargs):
            yield kind, changed, plain
    for kind, source in _awkward(op, dtype, [each for each in working if not is_random(each)], effort):
        yield kind, source and derive(source, op), None
    if "backward" not in op.__name__ and not is_inplace(op):
        for source in spread(working, effort.gradients):
            yield "gradient", _differentiable(derive(source, op), dtype), None
    if dtype == torch.float32 and effort.errors:
        for source in _sources(op, None, effort.errors):
            yield "invalid", derive(source, op), None
    for kind, source in _training_calls(op, dtype, effort.training):
        yield kind, derive(source, op), None


def _cases(op, dtype, effort):
    return [
        Case(f"{short(dtype)}-{kind}-{number}", call, dtype, kind, plain)
        for number, (kind, call, plain) in enumerate(_calls(op, dtype, effort))
        if call
    ]


def cases_for(name, mode, dtypes=()):
    op = overload(name)
    if mode == "full" or dtypes:
        effort = FULL if mode == "full" else MAIN_DTYPE
        return [case for dtype in dtypes or DTYPES for case in _cases(op, dtype, effort)]

    # The first dtype that stock takes gets most cases, and the next one in this op's rotation a few.
    cases, main = [], None
    for main in (torch.float32, torch.int32, torch.int64, torch.bool, torch.bfloat16):
        found = _cases(op, main, MAIN_DTYPE)
        cases += found
        if any(_works(case.call) for case in found):
            break
    if mode == "quick":
        return cases
    others = [dtype for dtype in DTYPES if dtype not in (main, torch.float32)]
    for turn in range(len(others)):
        found = _cases(op, others[(rotation(name) + turn) % len(others)], OTHER_DTYPE)
        cases += found
        if any(_works(case.call) for case in found):
            break
    return list({case.id: case for case in cases}.values())
