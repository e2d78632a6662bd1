"""Python runs this at the start of each child process, because its folder is on PYTHONPATH.

It imports gems, which then imitates CUDA, as soon as the child has imported torch or Triton. Other children
stay as fast as they were. A child may be another Python without gems, so this must parse on old ones.
"""

import importlib.machinery
import importlib.util
import os
import sys


class _ImportGemsAfterwards:
    """A finder that finds nothing of its own."""

    is_searching = False
    unfinished = 0  # Either package may import the other, and gems needs both whole.

    def find_spec(self, name, path=None, target=None):
        if name not in ("torch", "triton") or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is not None and spec.loader is not None:
            spec.loader.exec_module = self._followed_by_gems(spec.loader.exec_module)
        return spec

    def _followed_by_gems(self, execute):
        def execute_and_import_gems(module):
            self.unfinished += 1
            try:
                execute(module)
            finally:
                self.unfinished -= 1
            if not self.unfinished and "gems" not in sys.modules and importlib.util.find_spec("gems"):
                importlib.import_module("gems")

        return execute_and_import_gems


def _run_the_one_that_this_hides():
    here = os.path.dirname(os.path.realpath(__file__))
    elsewhere = [folder for folder in sys.path if os.path.realpath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec(__name__, elsewhere)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if os.environ.get("GEMS_CUDA_ON_CPU") == "1":
    sys.meta_path.insert(0, _ImportGemsAfterwards())
_run_the_one_that_this_hides()
