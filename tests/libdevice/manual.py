"""Reads docs/libdevice.md, so that the tests check what users are told."""

import re
from pathlib import Path

_TEXT = (Path(__file__).parents[2] / "docs" / "libdevice.md").read_text()
SHIM_PART, CPU_PART = _TEXT.split("## Triton's libdevice on a CPU")


def names_in(text):
    names = re.findall(r"`([\w*]+)`", text)
    return {name.replace("*", mode) for name in names for mode in ("rn", "rz", "rd", "ru")}


ULP_BOUNDS = {
    name: {"fp32": float(single), "fp64": float(double)}
    for names, single, double in re.findall(r"^\| (.+) \| ([\d.]+) \| ([\d.]+) \|", CPU_PART, re.MULTILINE)
    for name in names_in(names)
}
