"""What an outside package needs to add a vendor or to override an op. See docs/vendors.md."""

from .backends.backend import GPU_TABLES, Backend
from .backends.cpu import CPU
from .kernel.array import Array
from .kernel.declining import decline, require
from .kernel.launch import launch, tiles
from .kernel.plan import empty
from .kernel.pointwise import TO_FLOAT, Rule, pointwise
from .kernel.registry import call, op

__all__ = [
    "CPU",
    "GPU_TABLES",
    "TO_FLOAT",
    "Array",
    "Backend",
    "Rule",
    "call",
    "decline",
    "empty",
    "launch",
    "op",
    "pointwise",
    "require",
    "tiles",
]
