"""Runs a user's script or module as Python's own command line would."""

import importlib.machinery
import importlib.util
import os
import runpy
import sys
import traceback
from typing import NamedTuple

from ..userfiles import FileError, UserError


class Script(NamedTuple):
    words: list[str]  # Its path or its module's name, and then its arguments.
    is_module: bool = False

    def check(self) -> None:
        """Raises if it is not there. None of it is run, so of a module only the top package is looked for."""
        if not self.words:
            raise UserError(f"name a {'module' if self.is_module else 'script'} to run")
        name = self.words[0]
        if not self.is_module and not os.path.isfile(name):
            raise FileError(name, "no such script")
        if self.is_module and not _is_importable(name.partition(".")[0]):
            raise UserError(f"no module named {name!r}")

    def run(self) -> int:
        """Returns the exit status, unless the script raises `SystemExit`."""
        name, sys.argv = self.words[0], list(self.words)
        sys.path.insert(0, os.getcwd() if self.is_module else os.path.dirname(os.path.realpath(name)))
        try:
            if self.is_module:
                runpy.run_module(name, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(name, run_name="__main__")
        except Exception as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, runpy.__name__):
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
            return 1
        return 0


def _is_importable(package: str) -> bool:
    if not package:
        return False
    is_here = importlib.machinery.PathFinder.find_spec(package, [os.getcwd()])
    return bool(is_here or package in sys.modules or importlib.util.find_spec(package))
