"""Launches a user's kernel: Triton's arguments become the eight-byte slots of the native call."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from torch import Tensor

from ...compiler.loading import Kernel
from ...compiler.pipeline import build
from ...runtime.locks import compiling


class Program:
    """A kernel's native code: one version for separate arguments, one for overlapping ones."""

    def __init__(self, ttir: str) -> None:
        self.ttir = ttir
        self.separate = self._load(overlapping=False)
        binary = self.separate.binary
        self.pointers = binary.pointers
        self.hazards = {(min(a, b), max(a, b)) for a in binary.written for b in binary.pointers if a != b}

    @cached_property
    def overlapping(self) -> Kernel:
        return self._load(overlapping=True)

    def _load(self, overlapping: bool) -> Kernel:
        with compiling():
            return Kernel(build(self.ttir, lambda: self.ttir, overlapping))

    def bind(self, slots: list[Any]) -> Kernel:
        """Replaces the pointers among `slots` by addresses, and picks the version that is right for them."""
        starts, ends = slots.copy(), slots.copy()  # The memory that each pointer may reach.
        for k in self.pointers:
            pointer = slots[k]
            if isinstance(pointer, Tensor) and pointer.is_cpu:
                storage = pointer.untyped_storage()
                slots[k], starts[k] = pointer.data_ptr(), storage.data_ptr()
                ends[k] = starts[k] + storage.nbytes()
            else:
                slots[k], starts[k], ends[k] = self._address(pointer), 0, 1 << 64
        for a, b in self.hazards:
            if starts[a] < ends[b] and starts[b] < ends[a]:
                return self.overlapping
        return self.separate

    def _address(self, pointer: Any) -> int:
        """Of None, a bare address, or whatever has a `data_ptr`, as `triton.reinterpret`'s result does."""
        if pointer is None or isinstance(pointer, int):
            return pointer or 0
        if (device := getattr(pointer, "device", None)) is not None and device.type != "cpu":
            name = self.separate.binary.name
            raise ValueError(f"{name} is being launched on the CPU, but was given a tensor on {device}")
        return int(pointer.data_ptr())


class CPULauncher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.types = list(source.signature.values())
        self.passed = [k for k, type_ in enumerate(self.types) if type_ != "constexpr"]
        self.is_flat = not any(
            isinstance(type_, tuple) or type_.startswith(("u64", "tensordesc")) for type_ in self.types
        )

    def __call__(
        self, x: int, y: int, z: int, stream: Any, program: Program, packed_metadata: Any,
        launch_metadata: Any, enter_hook: Any, exit_hook: Any, *arguments: Any,
    ) -> None:  # fmt: skip
        slots = [arguments[k] for k in self.passed] if self.is_flat else list(_flatten(self.types, arguments))
        owners = slots.copy()
        kernel = program.bind(slots)
        if enter_hook is not None:
            enter_hook(launch_metadata)
        if kernel.is_checked:
            kernel.launch_checked((x, y, z), slots, owners)
        else:
            kernel.launch((x, y, z), slots)
        if exit_hook is not None:
            exit_hook(launch_metadata)


def _flatten(types: Sequence[Any], arguments: Sequence[Any]) -> Iterator[Any]:
    for type_, argument in zip(types, arguments, strict=True):
        if isinstance(type_, tuple):
            yield from _flatten(type_, argument)
        elif type_.startswith("tensordesc"):
            yield from _descriptor_fields(argument)
        elif type_ == "u64":
            yield argument - (argument >> 63 << 64)
        elif type_ != "constexpr":
            yield argument


def _descriptor_fields(descriptor: Any) -> list[Any]:
    """What Triton's rewriting to pointers makes of the descriptor, then what its front end adds."""
    layout = [*descriptor.shape, *descriptor.strides]
    rounding = [descriptor.round_f32_to_tf32] if hasattr(descriptor, "round_f32_to_tf32") else []
    return [descriptor.base, *layout, descriptor.padding == "nan", *rounding, *layout]
