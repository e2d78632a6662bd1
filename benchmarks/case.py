"""What a benchmark case is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import torch

from gems.interop.torch_internals import tensors_in
from gems.tools.inputs import Maker
from gems.tools.results import mismatch
from gems.tools.shapes import Shape, parse_shape

from .workloads import Workload

T = TypeVar("T")
Check = Callable[[Any, Callable[..., Any], Sequence[Any]], str | None]


@dataclass(frozen=True)
class PerDevice(Generic[T]):
    cpu: T
    gpu: T

    def on(self, device: torch.device) -> T:
        return self.cpu if device.type == "cpu" else self.gpu


class Shapes(PerDevice[str]):
    """Shapes separated by spaces. Quick mode stops at the bar."""

    def listed(self, device: torch.device, mode: str) -> list[Shape]:
        quick, _, rest = self.on(device).partition("|")
        return [parse_shape(word) for word in (quick if mode == "quick" else f"{quick} {rest}").split()]


def at_least(cpu: float | None, gpu: float | None = 0.97) -> PerDevice[float | None]:
    """The target for stock's time over gems'. On a GPU most ops are bound by memory, and must keep up."""
    return PerDevice(cpu, gpu)


@dataclass(frozen=True)
class Case:
    """One call. `inputs(make, *shape)` gives the arguments of `call`."""

    name: str
    call: Callable[..., Any]
    inputs: Callable[..., Sequence[Any]]
    shapes: Shapes
    target: PerDevice[float | None]
    flops: Callable[..., int] | None = None  # of the shape; without it, memory is taken to be the limit
    check: Check = mismatch
    dtypes: PerDevice[str] = PerDevice("float32 | bfloat16", "bfloat16 | float32")
    kernel: Callable[..., Any] | None = None  # a user's own Triton kernel, timed in place of gems' op
    clock: Literal["kernel", "host"] = "kernel"  # what the ratio compares on a GPU
    share_of_fp32: float | None = None  # on a CPU, the target for 16-bit dtypes: of gems' own fp32 rate
    quick: bool = True  # whether quick mode runs it unasked


@dataclass(frozen=True)
class Model:
    """A whole model. `build(device, dtype, *shape)` gives its workload."""

    name: str
    build: Callable[..., Workload]
    shapes: Shapes
    target: PerDevice[float | None]
    dtypes: PerDevice[str]
    tolerance: PerDevice[float]  # for the relative error of the first two steps' results
    quick: bool = False
    patched: bool = False  # whether gems' steps run after `gems.patch`
    quantized: str | None = None  # the format that `gems.quantize` gets before that
    memory_at_most: PerDevice[float | None] = PerDevice(1.05, None)  # as a share of stock's peak
    needs: tuple[str, ...] = ("transformers",)  # packages, without which it is skipped
    runtimes: tuple[str, ...] = ()  # those of `rivals.RUNTIMES` that can run it
    is_repeatable: bool = True  # False if each timed step is new work, which no warm-up may rehearse


@dataclass(frozen=True)
class Startup:
    """The time that compiling adds, in a fresh process, to the first call of another case."""

    name: str
    subject: Case | Model
    cold_at_most: PerDevice[float | None]
    warm_at_most: PerDevice[float | None] = PerDevice(None, None)
    quick: bool = False

    @property
    def shapes(self) -> Shapes:
        return self.subject.shapes

    @property
    def dtypes(self) -> PerDevice[str]:
        return self.subject.dtypes


AnyCase = Case | Model | Startup

# Activations and logits of GPT-2, SmolLM2 and Llama, then sizes that divide by nothing.
ROWS = Shapes(
    "2048x1024 | 4096x768 2048x576 4096x4096 128x50257 1001x3001 65537x33",
    "4096x4096 | 16384x768 4096x14336 2048x50257 4099x3001 262147x33",
)
FLOAT32 = PerDevice("float32", "float32")


def one(make: Maker, *shape: int) -> list[torch.Tensor]:
    return [make(*shape)]


def two(make: Maker, *shape: int) -> list[torch.Tensor]:
    return [make(*shape), make(*shape)]


def same_distribution(actual: Any, call: Callable[..., Any], arguments: Sequence[Any]) -> str | None:
    """For random ops: the first two moments are within six standard errors of stock's."""
    ours, theirs = tensors_in(actual)[0], tensors_in(call(*arguments))[0]
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return "the shape or dtype differs from stock's"
    for power in (1, 2):
        a, b = ours.double() ** power, theirs.double() ** power
        rounding = torch.finfo(ours.dtype).eps * b.abs().mean() if ours.is_floating_point() else 0.0
        if not (a.mean() - b.mean()).abs() <= 6 * (2 * b.var() / b.numel()).sqrt() + rounding:
            return f"moment {power} is {a.mean():.4g}, and stock's is {b.mean():.4g}"
    return None
