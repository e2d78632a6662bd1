"""What an outside package needs to add a vendor or to override an op. See docs/vendors.md."""

from .backends.backend import GPU_TABLES, Backend
from .backends.cpu import CPU
from .dispatch.pointwise import TO_FLOAT, pointwise
from .dispatch.pointwise import PromotionRule as Rule
from .dispatch.registry import call, op
from .meta.array import Array
from .meta.declining import decline, require
from .plan.builder import empty
from .plan.launch import launch, tiles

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
