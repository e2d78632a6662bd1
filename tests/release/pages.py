"""The manual's pages, and the blocks of code in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^(<!-- fragment -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    text: str
    lines_before: int
    is_fragment: bool


def blocks_of(page, *languages):
    text = page.read_text()
    return [
        Block(match[3], text.count("\n", 0, match.start(3)), bool(match[1]))
        for match in BLOCK.finditer(text)
        if match[2] in languages
    ]


def prose_of(page):
    return BLOCK.sub("", page.read_text())
