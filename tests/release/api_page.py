"""Reads the tables of docs/api.md, or of a released copy of it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The classes of the objects that the page names only by a variable.
RETURNED = {
    "calls": "gems.dispatch.recording:Calls",
    "covered": "gems.tools.coverage:Coverage",
    "difference": "gems.debug.attention:Difference",
    "array": "gems.plugin:Array",
    "verified": "gems.debug.verify:Verified",
    "patched": "gems.patching:Patch",
    "quantized": "gems.quant.models:Quantized",
    "comparison": "gems.debug:Comparison",
    "trace": "gems.debug:AttentionTrace",
}


def sections_of(page):
    return dict(re.findall(r"^## `?(.*?)`?\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL))


SECTIONS = sections_of((ROOT / "docs" / "api.md").read_text())


def rows(section, sections=SECTIONS):
    lines = re.findall(r"^\| (.*) \|$", sections[section], re.MULTILINE)
    return [line.split(" | ") for line in lines[1:]]


def quoted(cell):
    return re.findall("`(.*?)`", cell)


def entries(section, sections=SECTIONS):
    return [entry for row in rows(section, sections) for entry in quoted(row[0])]
