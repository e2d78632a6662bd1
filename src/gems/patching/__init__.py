"""`gems.patch`: puts fused ops into one instance of a transformers model, where it can prove them right.

A family's record nominates classes by name. A recipe then proves that a class's code computes what the fused
op does (`proofs.py`), and the module gets a `forward` of its own, as an attribute (`forwards.py`).
transformers is never imported. This package may import `quant` and those below it.
"""

from .families import register_family
from .models import Patch, patch

__all__ = ["Patch", "patch", "register_family"]
