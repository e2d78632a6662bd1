"""The operators that a vendor has."""

import importlib
from functools import cache
from importlib.metadata import entry_points

from ..backends.backend import Backend
from ..interop.torch_internals import runs_on
from . import registry
from .registry import Operator

# torch has these only for Apple GPUs, and gems for every device. Any other overload that torch lacks on a
# device belongs to another device's library, as cuDNN's attention does.
_ADDED = {"max_pool2d_backward.default"}


@cache
def operators_of(backend: Backend) -> dict[str, Operator]:
    for module in ("gems.ops", "gems.fused.sdpa", "gems.fused.composite_norm", *backend.overrides):
        importlib.import_module(module)
    for point in entry_points(group="gems.ops"):
        point.load()
    declared = registry.operators | registry.overrides.get(backend.name, {})
    return {
        name: each
        for name, each in sorted(declared.items())
        if name in _ADDED or runs_on(each.overload, backend.dispatch_key)
    }
