"""Decides whether gems and torch did the same with one call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..interop.torch_internals import tensors_in
from .calls import Call, leaves, storage_of
from .comparison import TOLERANCES, compare
from .printing import describe
from .ties import is_other_right_answer

# Random perturbations of the inputs. With fewer, an element's errors too often cancel in all of them.
_TRIALS = 4
# How many roundings of the inputs a difference may amount to. Half-precision sums are kept in fp32.
_ROUNDINGS = {torch.float32: 64, torch.float64: 64, torch.float16: 2, torch.bfloat16: 2}


class Tolerance(NamedTuple):
    rtol: float | None
    atol: float | None


@dataclass(frozen=True)
class Outcome:
    call: Call  # whose arguments are as the op left them
    result: Any = None
    error: Exception | None = None

    @classmethod
    def of(cls, call: Call, run: Callable[[], Any]) -> "Outcome":
        try:
            return cls(call, run())
        except Exception as error:
            return cls(call, error=error)

    def outputs(self) -> list[Any]:
        """What it returned, then what it wrote without returning it."""
        results = leaves(self.result)
        return results + [t for t in self.call.written() if not any(t is result for result in results)]


def first_difference(
    actual: Outcome, expected: Outcome, before: Call, tolerance: Tolerance | None
) -> str | None:
    """Without a tolerance, the values of outputs are not compared."""
    if actual.error or expected.error:
        if type(actual.error) is type(expected.error):
            return None
        ours, theirs = (f"raised {o.error!r}" if o.error else "returned" for o in (actual, expected))
        return f"gems {ours}, and torch {theirs}"
    return next(_differences(actual, expected, before, tolerance), None)


def _differences(
    actual: Outcome, expected: Outcome, before: Call, tolerance: Tolerance | None
) -> Iterator[str]:
    ours, theirs = actual.outputs(), expected.outputs()
    if len(ours) != len(theirs):
        yield f"gems gave {len(ours)} outputs, and torch {len(theirs)}"
    has_same_layouts = list(map(_layout, ours)) == list(map(_layout, theirs))
    for position, (a, b) in enumerate(zip(ours, theirs, strict=False)):
        if _layout(a) != _layout(b):
            yield f"output {position} is\n  gems:  {_shown(a)}\n  torch: {_shown(b)}"
        elif tolerance and b is not None:
            a, b = torch.as_tensor(a), torch.as_tensor(b)
            comparison = compare(a, b, rtol=tolerance.rtol, atol=tolerance.atol)
            if not comparison and tolerance.atol is None and _may_round_differently(before, b):
                slack = TOLERANCES[b.dtype][1] + _rounding_noise(before, position, b)
                comparison = compare(a, b, rtol=tolerance.rtol, atol=slack)
            if not comparison and not (has_same_layouts and is_other_right_answer(before, ours, theirs)):
                yield f"output {position} ({describe(b)}): {comparison}"
    yield from _stray_writes(actual.call, expected.call)


def _layout(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return type(value)
    strides = [step for size, step in zip(value.shape, value.stride(), strict=True) if size > 1]
    return value.shape, value.dtype, value.device, strides if value.numel() else None


def _shown(value: Any) -> str:
    return describe(value) if isinstance(value, torch.Tensor) else repr(value)


def _may_round_differently(call: Call, expected: torch.Tensor) -> bool:
    return expected.dtype in _ROUNDINGS and torch.Tag.pointwise not in call.overload.tags


def _rounding_noise(call: Call, position: int, expected: torch.Tensor) -> torch.Tensor:
    """How far torch's own output moves when its inputs move by one rounding.

    A sum in another order is right to within a multiple of that, however much its terms cancel.
    """
    generator = torch.Generator().manual_seed(0)
    noise = torch.zeros(expected.shape, dtype=torch.float64, device="cpu")
    for _ in range(_TRIALS):
        trial = call.copy()
        for memory in (storage_of(tensor) for tensor in trial.tensors() if tensor.dtype in _ROUNDINGS):
            steps = torch.randint(-1, 2, memory.shape, generator=generator, device="cpu").to(memory)
            memory *= 1 + steps * torch.finfo(memory.dtype).eps
        outputs = Outcome.of(trial, trial.run).outputs()
        if position < len(outputs) and _layout(outputs[position]) == _layout(expected):
            change = (outputs[position].cpu().double() - expected.cpu().double()).abs()
            noise = noise.maximum(change.nan_to_num(0, 0))
    return _ROUNDINGS[expected.dtype] * (noise + noise.median())


def _stray_writes(ours: Call, theirs: Call) -> Iterator[str]:
    """Memory of the arguments that lies outside every output must be as torch left it, bit for bit."""
    written = theirs.written()
    for name, value in theirs.arguments().items():
        for a, b in zip(tensors_in(ours.arguments()[name]), tensors_in(value), strict=True):
            bytes_a, bytes_b = storage_of(a, torch.uint8), storage_of(b, torch.uint8)
            if bytes_a.shape != bytes_b.shape or bytes_a.equal(bytes_b):
                continue
            differs = bytes_a != bytes_b
            for out in (out for out in written if out.untyped_storage() is b.untyped_storage()):
                size = out.element_size()
                strides = [step * size for step in out.stride()]
                differs.as_strided([*out.shape, size], [*strides, 1], out.storage_offset() * size).fill_(
                    False
                )
            if differs.any():
                element = int(differs.nonzero()[0]) // b.element_size()
                yield f"the memory of `{name}` differs outside any output, first at element {element}"
