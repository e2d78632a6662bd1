"""Tools that find out why a kernel is wrong. docs/debugging.md shows them at work.

They may import any package but `tools`.
"""

from .attention import AttentionTrace, simulate_attention
from .comparison import Comparison, compare
from .inputs import attention_inputs, ramp, random
from .kernel_printing import print_block, show_launches
from .printing import dump, format_tensor, print_tensor
from .reproduction import VerificationError

__all__ = [
    "AttentionTrace",
    "Comparison",
    "VerificationError",
    "attention_inputs",
    "compare",
    "dump",
    "format_tensor",
    "print_block",
    "print_tensor",
    "ramp",
    "random",
    "show_launches",
    "simulate_attention",
]
