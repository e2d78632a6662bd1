"""aten's ops, by family. Importing this package declares them all.

It names no vendor, and imports `dispatch` and the packages below that.
"""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
