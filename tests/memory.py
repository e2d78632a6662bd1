"""How much memory a call needs, from the allocator's own events."""

import itertools

import torch
from torch.profiler import ProfilerActivity, profile

from .support import DEVICE


def peak_bytes(function, *arguments):
    """The most that the call holds at one time, its results included."""
    if DEVICE.type != "cpu":
        device = torch.get_device_module(DEVICE)
        device.reset_peak_memory_stats()
        before = device.memory_stats()["requested_bytes.all.current"]
        function(*arguments)
        return device.memory_stats()["requested_bytes.all.peak"] - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        function(*arguments)
    events = [each for each in profiler.profiler.kineto_results.events() if each.name() == "[memory]"]
    changes = (each.nbytes() for each in sorted(events, key=lambda each: each.start_ns()))
    return max(itertools.accumulate(changes, initial=0))
