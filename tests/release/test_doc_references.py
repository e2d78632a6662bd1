"""The commands, data files, links and paths that the manual shows are ones that gems has."""

import json
import re
import shlex
import tomllib

import pytest

from benchmarks import cli as benchmarks
from gems.backends import defaults, tuned
from gems.backends.selection import selected_backend
from gems.tools import cli
from gems.tools.lint import rules

from .pages import PAGES, ROOT, blocks_of, prose_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def commands_in(page):
    """The words of each, less the variables that are set before it and the pipe that feeds it."""
    lines = [line for block in blocks_of(page, "sh") for line in block.text.splitlines()]
    for block in blocks_of(page, "console"):
        lines += re.findall(r"^\$ (.*)", block.text, re.MULTILINE)
    return [shlex.split(re.sub(r"^(\w+=\S+ )+|.* \| ", "", line), comments=True) for line in lines]


@each_page
def test_commands_parse(page):
    for words in commands_in(page):
        match words:
            case ["gems", name, *arguments]:
                cli.parser_of(name).parse_args(arguments)
            case ["python", "-m", "benchmarks", *arguments]:
                benchmarks._parser().parse_args(arguments)
            case ["python", "-m", module, *_]:
                path = ROOT / module.replace(".", "/")
                assert path.with_suffix(".py").exists() or (path / "__main__.py").exists()


@each_page
def test_paths_exist(page):
    words = [word for command in commands_in(page) for word in command]
    words += re.findall(r"`([^`\s]+)`", prose_of(page))
    in_repository = re.compile(r"(?:src|tests|examples|benchmarks|scripts|docs)/[\w/.*-]*(?=:|$)")
    paths = [match[0] for word in words if (match := in_repository.match(word))]
    assert [path for path in paths if not any(ROOT.glob(path.rstrip("/")))] == []


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", prose_of(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(([^)#]*)", (ROOT / "README.md").read_text())
    assert set(PAGES) - {ROOT / path for path in listed} == {ROOT / "README.md"}


@pytest.fixture
def saved(tmp_path):
    def saved(page, language):
        (block,) = blocks_of(ROOT / "docs" / page, language)
        path = tmp_path / f"example.{language}"
        path.write_text(block.text)
        return path

    return saved


def test_the_default_rule_is_read(saved):
    path = saved("default-rules.md", "toml")
    document = tomllib.loads(path.read_text())
    assert document.pop("only_on") and document["rule"][0].pop("only_on")  # so that it applies here
    assert len(defaults.rules_in(path, document, selected_backend())) == 1


def test_the_lint_rules_are_read(saved):
    book = rules.load([saved("lint.md", "toml")])
    assert "no-print" in book.rules and book.rules["cuda-only-host"].severity == "off"


def test_the_tuning_table_is_read(saved):
    path = saved("tuning.md", "json")
    assert [entry.tiles for entry in tuned.read(path)] == [
        json.loads(path.read_text())["entries"][0]["tiles"]
    ]
