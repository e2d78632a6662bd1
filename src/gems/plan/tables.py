"""Small arrays that a planner works out on the host, and that stay with its plan."""

from collections.abc import Callable

import torch
from numpy.typing import NDArray

from ..meta.array import Array, Buffer
from ..meta.declining import require
from .builder import active, host_call

# A captured graph may outlive the plan, and still reads the table.
_captured: dict[int, torch.Tensor] = {}


def table(values: NDArray) -> Array:
    """A contiguous array with these values, for kernels to read."""
    builder = active.get()
    is_capturing = getattr(torch.get_device_module(builder.device), "is_current_stream_capturing", None)
    require(not (is_capturing and is_capturing()), "first called while a graph is captured")
    tensor = torch.from_numpy(values.copy(order="C")).to(builder.device)
    if is_capturing:
        host_call(_keep_if_captured, tensor, is_capturing)
    return builder.add_buffer(Buffer(tensor), tensor.shape, tensor.stride(), tensor.dtype)


def _keep_if_captured(tensor: torch.Tensor, is_capturing: Callable[[], bool]) -> None:
    if is_capturing():
        _captured[id(tensor)] = tensor
