"""Adapts a module of torch once it is imported. Importing Dynamo or Inductor up front would take seconds."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _AdaptOnImport:
    """A finder that finds nothing of its own."""

    def __init__(self, name: str, adapt: Callable[[ModuleType], None]) -> None:
        self.name, self.adapt, self.is_searching = name, adapt, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                self.adapt(module)

            spec.loader.exec_module = execute_and_adapt
        return spec


def after_import(name: str, adapt: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        adapt(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AdaptOnImport(name, adapt))
