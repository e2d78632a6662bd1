"""Which classes are tried, and with which recipe. A name only nominates: each recipe has its own proof."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

Patterns = Sequence[str]


class Family(NamedTuple):
    """For each part of a model, the names of its classes in `package`, as shell patterns."""

    package: str
    norms: Patterns = ("*RMSNorm",)
    mlps: Patterns = ("*MLP",)
    experts: Patterns = ("*Experts",)
    attentions: Patterns = ("*Attention",)
    delta_nets: Patterns = ("*GatedDeltaNet",)
    layers: Patterns = ("*DecoderLayer", "ViTLayer")
    outputs: Patterns = ("*SelfOutput", "*BertOutput", "*RobertaOutput")
    models: Patterns = ("*ForCausalLM", "*LMHeadModel", "*ForConditionalGeneration")


PARTS = Family._fields[1:]
_families = [Family("transformers.models")]


def register_family(package: str, **parts: Patterns | str) -> None:
    """Has `gems.patch` try the classes that are defined in a package or module of your own.

    They are known by the names that transformers gives its own. A keyword gives other names for one part:
    `norms`, `mlps`, `experts`, `attentions`, `delta_nets`, `layers`, `outputs` or `models`.
    """
    if not isinstance(package, str):
        raise TypeError(f"gems.register_family takes a module's name, not {type(package).__name__}")
    if unknown := [name for name in parts if name not in PARTS]:
        raise TypeError(f"a family has no part {unknown[0]!r}; it has {', '.join(PARTS)}")
    patterns = {part: (names,) if isinstance(names, str) else tuple(names) for part, names in parts.items()}
    _families.insert(0, Family(package, **patterns))


def part_of(cls: type) -> str | None:
    """None unless a family names the class. The newest record for a package replaces older ones."""
    for family in _families:
        if f"{cls.__module__}.".startswith(f"{family.package}."):
            for part in PARTS:
                if any(fnmatchcase(cls.__name__, pattern) for pattern in getattr(family, part)):
                    return part
            return None
    return None
