"""The subprocess that runs a check, in which importing the original file yields the candidate instead.

It writes to the verdict file only when the check has come to its end, so no early exit counts as a pass.
"""

import ast
import os
import runpy
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

PASSED, NOT_IMPORTED, NO_TESTS = "passed", "not imported", "no tests"


class _Substitute(SourceFileLoader):
    def __init__(self, original: Path, candidate: Path) -> None:
        super().__init__(original.stem, str(candidate))
        self.original = original
        self.was_imported = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.rpartition(".")[2] == self.original.stem else None
        if spec is None or spec.origin is None or not self.original.samefile(spec.origin):
            return None
        self.name, spec.loader = name, self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        self.was_imported = True
        super().exec_module(module)


class _PassCounter:
    passes = 0

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.passes += report.when == "call" and report.passed


def _is_for_pytest(check: Path) -> bool:
    body = ast.parse(check.read_bytes()).body
    has_main = any(isinstance(node, ast.If) and "__main__" in ast.unparse(node.test) for node in body)
    return not has_main and any(getattr(node, "name", "").lower().startswith("test") for node in body)


def _run_pytest(check: Path) -> str | None:
    import pytest

    counter = _PassCounter()
    if pytest.main([str(check), "-xq", "--tb=native", "-p", "no:cacheprovider"], plugins=[counter]):
        return None
    return PASSED if counter.passes else NO_TESTS


def _run_script(check: Path, candidate: Path) -> str | None:
    try:
        runpy.run_path(str(check), run_name="__main__")
    except SystemExit as stop:
        files = [frame.filename for frame in traceback.extract_tb(stop.__traceback__)]
        if stop.code or str(candidate) in files:
            traceback.print_exc()
            return None
    except Exception:
        traceback.print_exc()
        return None
    return PASSED


def main(original: Path, candidate: Path, check: Path, verdict: Path) -> int:
    substitute = _Substitute(original, candidate)
    sys.meta_path.insert(0, substitute)
    sys.path[:0] = [str(check.parent), str(original.parent)]
    sys.argv = [str(check)]
    outcome = _run_pytest(check) if _is_for_pytest(check) else _run_script(check, candidate)
    verdict.write_text((outcome or "") if substitute.was_imported or outcome == NO_TESTS else NOT_IMPORTED)
    return int(outcome is None)


if __name__ == "__main__":
    sys.exit(main(*(Path(os.path.abspath(word)) for word in sys.argv[1:])))
