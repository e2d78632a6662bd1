"""Replays a batch of launches as a CUDA graph, once it has come twice with the same arguments.

In a loop, torch's allocator hands out the same few addresses again and again, for inputs, results and the
workspace alike. A graph is kept for each such set. So nothing is copied into or out of fixed buffers, and
results are the caller's own tensors. A batch with new addresses or sizes is launched kernel by kernel.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import cache

import torch

from ..backends.nvidia.driver import Graph, create_stream
from ..interop.torch_compiler import current_cuda_stream
from ..runtime.locks import fork_safe_lock

FEWEST_LAUNCHES = 4  # Fewer take less of the host's time than a graph does.
_MOST_REMEMBERED = 64  # Sets of arguments, for each batch.

_lock = fork_safe_lock()


@cache
def _capturing_stream(device: torch.device) -> torch.cuda.Stream:
    """Not one of torch's pool, which the program may be using too."""
    return torch.cuda.ExternalStream(create_stream(), device)


class Replayer:
    """For one batch of a plan. `run` is the native function that launches a batch's block."""

    def __init__(self, run: Callable[[bytes], int], device: torch.device) -> None:
        self._run, self._device = run, device
        self._graphs: OrderedDict[tuple[bytes, bytes], Graph | None] = OrderedDict()

    def __call__(self, header: bytes, values: bytes) -> int:
        """Takes the block in two parts, of which the long one is the same object from call to call."""
        key = header, values
        if torch.cuda.is_current_stream_capturing():
            return self._run(header + values)
        if not (graph := self._graphs.get(key)):
            if key not in self._graphs:
                self._remember(key, None)
                return self._run(header + values)
            with _lock, torch.cuda.stream(stream := _capturing_stream(self._device)):
                graph = Graph(lambda: self._run(header + values), stream.cuda_stream)
            self._remember(key, graph)
        graph.replay(current_cuda_stream(self._device.index))
        return 0

    def _remember(self, key: tuple[bytes, bytes], graph: Graph | None) -> None:
        with _lock:
            self._graphs[key] = graph
            if len(self._graphs) > _MOST_REMEMBERED:
                self._graphs.popitem(last=False)
