"""Which names the installed Triton has. Only Triton's own modules are ever imported."""

import difflib
import importlib
from functools import cache
from types import ModuleType

import triton


@cache
def absence(full_name: str) -> str | None:
    """Says what is missing, with a near match; None if the name exists or is not Triton's."""
    path, *parts = full_name.split(".")
    if path != "triton":
        return None
    owner: object = triton
    for part in parts:
        # Attributes of other objects, such as the active driver's, depend on the machine.
        if not isinstance(owner, ModuleType) or part == "*" or part.startswith("__"):
            return None
        try:
            owner = (
                getattr(owner, part) if hasattr(owner, part) else importlib.import_module(f"{path}.{part}")
            )
        except ImportError as error:
            if error.name != f"{path}.{part}":
                return None  # it exists, and needs something else
            near = difflib.get_close_matches(part, [name for name in dir(owner) if name[0] != "_"], 1, 0.75)
            hint = f"; did you mean `{near[0]}`?" if near else ""
            return f"Triton {triton.__version__} has no `{path}.{part}`{hint}"
        path = f"{path}.{part}"
    return None
