"""The cases: one file a family, one line a case."""

import difflib
import importlib
from functools import cache

from gems.userfiles import UserError

from ..case import AnyCase
from . import registry

OP_FAMILIES = (
    "pointwise movement reduction normalisation random ordering matmul convolution attention".split()
)
FAMILIES = [
    *OP_FAMILIES,
    "quantized",
    "fused",
    "tiny",
    "textbook",
    "headline",
    "models",
    "startup",
    "registry",
]


@cache
def family(name: str) -> list[AnyCase]:
    if name not in FAMILIES:
        raise UserError(f"unknown family {name!r}; choose from {', '.join(FAMILIES)}")
    return (
        registry.every_case() if name == "registry" else importlib.import_module(f".{name}", __name__).CASES
    )


def find(name: str) -> tuple[str, AnyCase]:
    """The family and the case of this name. Any pointwise op of gems has one."""
    written = {case.name: (each, case) for each in FAMILIES if each != "registry" for case in family(each)}
    if name.lower() in written:
        return written[name.lower()]
    if derived := registry.case_for(name.lower()):
        return "registry", derived
    near = difflib.get_close_matches(name.lower(), written)
    raise UserError(f"no case is named {name!r}; {'try ' + ', '.join(near) if near else '--list shows them'}")
