"""Runs each page's Python blocks in order, as one script. One after `<!-- fragment -->` stands apart."""

import runpy
import subprocess
import sys
from functools import cache

import pytest
import torch

import gems

from ..support import DEVICE, make
from .pages import PAGES, ROOT, blocks_of

GENERATED = ("mistakes.md", "triton-reference.md")  # test_lint_rules.py runs their examples.
WRITTEN = [page for page in PAGES if page.name not in GENERATED]
# The pages under docs/ take these for granted.
IMPORTS = "import gems, torch, torch.nn.functional as F, triton, triton.language as tl"


def script_of(page):
    """Each line stays at its number in the page."""
    script = ""
    for block in blocks_of(page, "python"):
        if not block.is_fragment:
            script += "\n" * (block.lines_before - script.count("\n")) + block.text
    return script


class ByteTokenizer:
    def __call__(self, text, return_tensors):
        return {"input_ids": torch.tensor([list(text.encode())])}

    def decode(self, tokens):
        return bytes(tokens.tolist()).decode(errors="replace")


def download_nothing(monkeypatch):
    """Any name then gives a tiny Llama."""
    hf = pytest.importorskip("transformers")
    from ..patching.small_models import build

    def model(name, dtype=torch.float32):
        return build(dtype=dtype, intermediate_size=128).cpu().eval()

    monkeypatch.setattr(hf.AutoModelForCausalLM, "from_pretrained", model)
    monkeypatch.setattr(hf.AutoTokenizer, "from_pretrained", lambda name: ByteTokenizer())


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(page, source, names=None):
        if "from_pretrained" in source:
            download_nothing(monkeypatch)
        script = tmp_path / f"{page.name}.py"  # Triton reads a kernel's source from its file.
        script.write_text(IMPORTS * (page.parent != ROOT) + source)
        runpy.run_path(str(script), names, run_name="__main__")

    monkeypatch.chdir(tmp_path)
    yield run
    gems.disable()


@pytest.mark.parametrize("page", [page for page in WRITTEN if script_of(page)], ids=lambda page: page.name)
def test_examples_run(page, run):
    run(page, script_of(page))


def a_step_of_decoding():
    def indices(*values):
        return torch.tensor(values, dtype=torch.int32, device=DEVICE)

    return {
        "fused": gems.fused,
        **{name: make(2, 4, 16) for name in ("q", "k", "v")},
        **{name: make(2, 16) for name in ("cos", "sin")},
        **{name: make(2, 16, 4, 16) for name in ("key_cache", "value_cache")},
        "slots": indices(4, 16 + 2),
        "block_tables": indices([0], [1]),
        "context_lengths": indices(5, 3),
        "logits": make(2, 100),
        "history": make.index(100, 2, 5),
    }


def a_prompt():
    loader = pytest.importorskip("transformers").AutoModelForCausalLM
    return {"AutoModelForCausalLM": loader, "prompt": ByteTokenizer()("Once", "pt")}


# What the fragments of a page take for granted. Those of any other page are quotations.
NAMES = {"fused.md": a_step_of_decoding, "quantisation.md": a_prompt}
FRAGMENTS = [
    pytest.param(page, block, id=f"{page.name}:{block.lines_before}")
    for page in WRITTEN
    for block in blocks_of(page, "python")
    if block.is_fragment
]


@cache
def all_sources():
    paths = [path for folder in ("src", "tests", "benchmarks") for path in (ROOT / folder).rglob("*.py")]
    return "".join(path.read_text() for path in paths)


@pytest.mark.parametrize(("page", "block"), FRAGMENTS)
def test_a_fragment_runs_or_is_quoted_from_the_repository(page, block, run):
    if page.name in NAMES:
        run(page, "\n" * block.lines_before + block.text, NAMES[page.name]())
    elif block.text.strip() not in all_sources():
        pytest.fail(f"No source file holds this:\n{block.text}")


def test_fragments_are_marked_and_lines_keep_their_numbers(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\na\n```\n<!-- fragment -->\n```python\nb\n```\n```python\nc\n```\n")
    assert script_of(page).split("\n") == ["", "a", *[""] * 6, "c", ""]


@pytest.mark.full
def test_the_example_that_generates():
    """It downloads SmolLM2. The other examples have their tests beside those of their features."""
    command = [sys.executable, ROOT / "examples" / "generate.py", "--tokens", "8"]
    assert "The tokens are stock torch's." in subprocess.check_output(command, text=True)
