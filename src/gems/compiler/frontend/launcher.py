"""Launches a user's kernel: Triton's arguments become the eight-byte slots of the native call."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..pipeline import build
from ..runtime import Kernel


class Program:
    """A kernel's native code: one version for separate arguments, one for overlapping ones."""

    def __init__(self, ttir: str) -> None:
        self.ttir = ttir
        self.separate = Kernel(build(ttir, lambda: ttir))
        self._overlapping: Kernel | None = None

    def version_for(self, arguments: list[Any]) -> Kernel:
        binary = self.separate.binary
        spans = {k: _span(arguments[k]) for k in binary.pointers}
        for written in binary.written:
            start, end = spans[written]
            if any(k != written and start < other[1] and other[0] < end for k, other in spans.items()):
                if self._overlapping is None:
                    self._overlapping = Kernel(build(self.ttir, lambda: self.ttir, overlapping=True))
                return self._overlapping
        return self.separate


class CPULauncher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.types = list(source.signature.values())

    def __call__(
        self, x: int, y: int, z: int, stream: Any, program: Program, packed_metadata: Any,
        launch_metadata: Any, enter_hook: Any, exit_hook: Any, *arguments: Any,
    ) -> None:  # fmt: skip
        flat = list(_flatten(self.types, arguments))
        kernel = program.version_for(flat)
        for k in kernel.binary.pointers:
            flat[k] = _address(flat[k], kernel.binary.name)
        if enter_hook is not None:
            enter_hook(launch_metadata)
        kernel.launch((x, y, z), flat)
        if exit_hook is not None:
            exit_hook(launch_metadata)


def _flatten(types: Sequence[Any], arguments: Sequence[Any]) -> Iterator[Any]:
    for type_, argument in zip(types, arguments, strict=True):
        if isinstance(type_, tuple):
            yield from _flatten(type_, argument)
        elif type_ == "u64":
            yield argument - (argument >> 63 << 64)
        elif type_ != "constexpr":
            yield argument


def _span(pointer: Any) -> tuple[int, int]:
    """The memory that a kernel may reach through an argument: all of it, for a bare address."""
    tensor = getattr(pointer, "base", pointer)  # `triton.reinterpret` wraps its tensor.
    if not isinstance(tensor, torch.Tensor):
        return 0, 0 if pointer is None else 1 << 64
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _address(pointer: Any, kernel: str) -> int:
    if pointer is None or isinstance(pointer, int):
        return pointer or 0
    if (device := getattr(pointer, "device", None)) is not None and device.type != "cpu":
        raise ValueError(f"{kernel} is being launched on the CPU, but was given a tensor on {device}")
    return int(pointer.data_ptr())
