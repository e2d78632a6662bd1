"""Provides `triton.language.extra.cpu`, which libraries import by the name of the target's back end."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from triton.language import extra

_PACKAGE = f"{extra.__name__}.cpu"
_LIBDEVICE = f"{_PACKAGE}.libdevice"


class _LibdeviceOnImport:
    """A finder and loader, since building the functions up front would slow `import gems`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _LIBDEVICE else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from . import libdevice

        sys.modules[_LIBDEVICE] = libdevice  # An import returns what it finds here afterwards.


def _submodule(name: str) -> ModuleType:
    if name != "libdevice":
        raise AttributeError(f"module {_PACKAGE!r} has no attribute {name!r}")
    return importlib.import_module(_LIBDEVICE)


def provide() -> None:
    package = ModuleType(_PACKAGE)
    vars(package).update(
        __path__=[], __spec__=ModuleSpec(_PACKAGE, None, is_package=True), __getattr__=_submodule
    )
    extra.cpu = sys.modules[_PACKAGE] = package
    sys.meta_path.append(_LibdeviceOnImport())
