"""Operators that aten lacks, as `torch.library` custom ops. They need no `gems.enable()`."""

from .attention import attention
from .paged_attention import paged_attention

__all__ = ["attention", "paged_attention"]
