"""Random numbers. The GPU's default generator is the CPU's, so a seed gives the CPU's numbers."""

from collections.abc import Iterable
from typing import Any

import torch

from .callers import caller_sees_cuda
from .device import check_device
from .placement import CPU, is_cuda
from .replacing import replace

_TorchGenerator: Any = torch.Generator


class _CUDAGenerator(_TorchGenerator):
    named_device: torch.device

    @property
    def device(self) -> torch.device:
        return self.named_device if caller_sees_cuda() else CPU


class _AnyGenerator(type(_TorchGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return issubclass(type(instance), _TorchGenerator if cls is Generator else cls)


class Generator(_TorchGenerator, metaclass=_AnyGenerator):
    def __new__(cls, device: Any = "cpu") -> Any:
        if cls is not Generator:  # A user's subclass.
            return super().__new__(cls, CPU if is_cuda(device) else device)
        if not is_cuda(device):
            return _TorchGenerator(device)
        generator = _CUDAGenerator()
        generator.named_device = (
            torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        )
        return generator


def manual_seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))


def seed() -> None:
    torch.default_generator.seed()


def get_rng_state(device: Any = "cuda") -> torch.Tensor:
    check_device(device)
    return torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Any = "cuda") -> None:
    check_device(device)
    torch.set_rng_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def install() -> None:
    torch.Generator = Generator  # type: ignore[misc]
    torch.cuda.default_generators = (torch.default_generator,)
    functions = manual_seed, seed, get_rng_state, set_rng_state, get_rng_state_all, set_rng_state_all
    for function in functions:
        replace(torch.cuda, function.__name__, function)
    replace(torch.cuda, "manual_seed_all", lambda seed: manual_seed(seed))
    replace(torch.cuda, "seed_all", lambda: seed())
    replace(torch.cuda, "initial_seed", lambda: torch.initial_seed())
