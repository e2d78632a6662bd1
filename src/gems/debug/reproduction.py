"""The report of a difference, and the script that shows it again."""

import tempfile
import traceback
from pathlib import Path
from typing import Any

import torch

from .. import userfiles
from ..dispatch.registry import name_for
from .calls import Call
from .differences import Tolerance
from .printing import describe

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1])
_SCRIPT = '''\
"""Passes once gems serves this call as torch does."""

from math import inf, nan
from pathlib import Path

import torch

import gems

t = torch.load(Path(__file__).with_name("inputs.pt"))
with gems.verify({settings}):
    torch.ops.aten.{name}({arguments})
'''


class VerificationError(AssertionError):
    """gems and torch differ on the overload `op`. `script` reproduces it, if it could be written.

    If no call was compared, `op` is empty.
    """

    op: str = ""
    script: Path | None = None

    @classmethod
    def of_empty_block(cls, declined: dict[str, str]) -> "VerificationError":
        reasons = [f"gems left {name} to torch: {reason}" for name, reason in declined.items()]
        no_call = "this thread called none of the selected ops on a selected device"
        return cls(f"gems.verify() compared nothing: {'; '.join(reasons) or no_call}")

    @classmethod
    def of(
        cls, call: Call, difference: str, tolerance: Tolerance, folder: userfiles.StrPath | None
    ) -> "VerificationError":
        name, script = name_for(call.overload), None
        lines = [f"gems and torch differ in {name}", *_users_line()]
        shown = call.map(lambda tensor: _Text(f"<{describe(tensor)}>"))
        lines += [f"  {parameter} = {value!r}" for parameter, value in shown.arguments().items()]
        try:
            script = _write_script(call, tolerance, folder)
            ending = f"to reproduce: python {script}"
        except (OSError, RuntimeError, userfiles.FileError) as problem:
            ending = f"no script to reproduce it could be written: {problem}"
        error = cls("\n".join([*lines, difference, ending]))
        error.op, error.script = name, script
        return error


class _Text(str):
    __repr__ = str.__str__


def _users_line() -> list[str]:
    """None on autograd's own threads, whose stacks hold no code of the user's."""
    for frame in reversed(traceback.extract_stack()):
        if not any(Path(frame.filename).is_relative_to(library) for library in _LIBRARIES):
            return [f"at {frame.filename}:{frame.lineno}: {frame.line}"]
    return []


def _write_script(call: Call, tolerance: Tolerance, parent: userfiles.StrPath | None) -> Path:
    tensors: list[torch.Tensor] = []

    def saved(tensor: torch.Tensor) -> _Text:
        tensors.append(tensor)
        return _Text(f"t[{len(tensors) - 1}]")

    spelt, name = call.copy().map(saved), name_for(call.overload)
    arguments = [*map(_spell, spelt.args), *(f"{key}={_spell(value)}" for key, value in spelt.kwargs.items())]
    settings = [repr(name), f"devices={call.device().type!r}"]
    settings += [f"{key}={float(value)}" for key, value in tolerance._asdict().items() if value is not None]

    if parent is not None:
        Path(parent).mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="gems-verify-", dir=parent))
    torch.save(tensors, folder / "inputs.pt")
    text = _SCRIPT.format(settings=", ".join(settings), name=name, arguments=", ".join(arguments))
    userfiles.write_text(folder / "reproduce.py", text)
    return folder / "reproduce.py"


def _spell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, torch.Generator):
        return "None"
    if isinstance(value, complex):
        return f"complex({value.real}, {value.imag})"
    return f"torch.device({str(value)!r})" if isinstance(value, torch.device) else repr(value)
