"""aten's ops, by family. Importing this package declares them all.

It names no vendor, and imports `dispatch` and the packages below that. Its modules are private: what users
see of it is one function for each op, as in `gems.ops.mm(a, b)`.
"""

import importlib
import pkgutil
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..dispatch.direct import callable_ops, direct_call


def __getattr__(name: str) -> Callable[..., Any]:
    return direct_call(name)


def __dir__() -> list[str]:
    return sorted(callable_ops())


class _CallableFamily(ModuleType):
    """A family that has the name of an op, as `convolution` does, stands for both."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return direct_call(self.__name__.rpartition(".")[2])(*args, **kwargs)


for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
for _name in callable_ops() & globals().keys():
    globals()[_name].__class__ = _CallableFamily
