"""The form of an entry in `differences.py` and `cuda_differences.py`."""

from collections.abc import Callable
from dataclasses import dataclass, field

CHEBYSHEV = " ".join(f"special_{s}chebyshev_polynomial_{kind}" for s in ("", "shifted_") for kind in "tuvw")


@dataclass(frozen=True)
class Difference:
    ops: str  # overloads, or stems for all forms of an op
    reason: str
    rules: dict = field(default_factory=dict)  # changes to `compare.Rules`
    when: Callable = lambda case: True
    # For a pointwise op: takes the operands in fp64, and marks the elements that are not compared.
    excused: Callable | None = None

    @property
    def drops_the_case(self):
        return not self.rules and not self.excused
