"""Streams and events. All work runs in the order of its calls, which is one order that a GPU may choose."""

import threading
import time
from typing import Any

import torch

from .device import check_device
from .placement import CUDA
from .replacing import replace


class Event:
    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False,
        external: bool = False,
    ) -> None:  # fmt: skip
        self.enable_timing = enable_timing
        self.seconds: float | None = None

    def record(self, stream: Any = None) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds."""
        if not (self.enable_timing and end_event.enable_timing):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self.seconds is None or end_event.seconds is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return 1e3 * (end_event.seconds - self.seconds)

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        """No work is ever pending."""

    def synchronize(self) -> None:
        """No work is ever pending."""


class Stream:
    device, device_index = CUDA, 0
    cuda_stream = 0  # The handle that a launch takes.

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        check_device(device)
        self.priority = priority
        self.entered: list[StreamContext] = []

    def __enter__(self) -> "Stream":
        self.entered.append(StreamContext(self))
        self.entered[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.entered.pop().__exit__()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def wait_event(self, event: Event) -> None:
        """No work is ever pending."""

    def wait_stream(self, stream: "Stream") -> None:
        """No work is ever pending."""

    def synchronize(self) -> None:
        """No work is ever pending."""


_DEFAULT = Stream()


class _Current(threading.local):
    stream = _DEFAULT


_current = _Current()


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self.outer = _current.stream
        set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        set_stream(self.outer)


def stream(stream: Stream | None) -> StreamContext:
    return StreamContext(stream)


def set_stream(stream: Stream | None) -> None:
    _current.stream = stream or _current.stream


def current_stream(device: Any = None) -> Stream:
    check_device(device)
    return _current.stream


def default_stream(device: Any = None) -> Stream:
    check_device(device)
    return _DEFAULT


def install() -> None:
    for stand_in in (Event, Stream, StreamContext, stream, set_stream, current_stream, default_stream):
        replace(torch.cuda, stand_in.__name__, stand_in)
    replace(torch.accelerator, "set_stream", lambda stream: set_stream(stream))
    replace(torch.accelerator, "current_stream", lambda device=None: current_stream(device))
