"""Runs each page's Python blocks in order, as one script, but for those that follow `<!-- fragment -->`."""

import re
import runpy
from pathlib import Path

import pytest

import gems

ROOT = Path(__file__).parents[2]
GENERATED = ("mistakes.md", "triton-reference.md")  # test_lint_rules.py runs their examples.
BLOCK = re.compile(r"^(<!-- fragment -->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
# The pages under docs/ take these for granted.
IMPORTS = "import gems, torch, torch.nn.functional as F, triton, triton.language as tl"


def script_of(page):
    """Each line stays at its number in the page."""
    text, script = page.read_text(), ""
    for block in BLOCK.finditer(text):
        if not block[1]:
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCRIPTS = {page.name: script_of(page) for page in PAGES if page.name not in GENERATED}


@pytest.mark.parametrize("page", [page for page, script in SCRIPTS.items() if script])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / f"{page}.py"  # Triton reads a kernel's source from its file.
    script.write_text(IMPORTS * (page != "README.md") + SCRIPTS[page])
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        gems.disable()


def test_fragments_are_marked_and_lines_keep_their_numbers(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\na\n```\n<!-- fragment -->\n```python\nb\n```\n```python\nc\n```\n")
    assert script_of(page).split("\n") == ["", "a", *[""] * 6, "c", ""]
