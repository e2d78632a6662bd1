"""Rules as text for a terminal, as JSON, and as Markdown for the docs and for prompts."""

import re
import textwrap
from typing import Any

from .rules import LintRule, Rulebook

_GENERATED = "<!-- Written by `gems explain --{}` from src/gems/tools/lint/{}. -->"


def advice(rule: LintRule) -> str:
    parts = {"cause": rule.cause, "fix": rule.fix, "wrong": rule.wrong, "right": rule.right}
    return "\n".join(
        f"  {label + ':':7}{textwrap.indent(text, ' ' * 9)[9:]}" for label, text in parts.items()
    )


def as_json(rule: LintRule) -> dict[str, Any]:
    fields = ("severity", "title", "cause", "fix", "wrong", "right")
    return {"rule": rule.id} | {name: getattr(rule, name) for name in fields}


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def section(rule: LintRule, heading: str) -> str:
    gap = "\n" * (3 if rule.right.startswith("@") else 2)  # A formatter wants more before a function.
    example = fenced(f"# wrong\n{rule.wrong}{gap}# right\n{rule.right}", "python")
    return f"{heading}\n\n{rule.cause}\n\n{rule.fix}\n\n{example}"


def skeleton(book: Rulebook) -> str:
    return "Examples are lines of this program. One in the kernel stands in place of `y = x`.\n\n" + fenced(
        book.skeleton, "python"
    )


def api_table(book: Rulebook) -> str:
    rows = [(f"`{entry.triton}`", f"`{entry.torch}`", entry.note) for entry in book.api.values()]
    rows = [("`y =` in Triton", "The same in torch", "Notes"), ("---",) * 3, *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows)


def mistakes_page(book: Rulebook) -> str:
    def summary(rule: LintRule) -> str:
        found = f"`gems lint` ({rule.severity})" if rule.names or rule.patterns or rule.check else ""
        found = "`gems lint` (error)" if rule.id == "not-python" else found
        tools = ", ".join(filter(None, [found, "`gems explain`" if rule.errors else ""]))
        return f"| [{rule.id}](#{rule.id}) | {rule.title} | {tools} |"

    table = "\n".join(["| Rule | Mistake | Found by |", "| --- | --- | --- |", *map(summary, book.active)])
    sections = [section(rule, f"## {rule.id}") for rule in book.active]
    header = [
        "# Common mistakes in Triton kernels",
        _GENERATED.format("mistakes", "rules.toml and errors.toml"),
    ]
    return "\n\n".join([*header, table, skeleton(book), *sections])


def reference_page(book: Rulebook) -> str:
    header = ["# Triton quick reference", _GENERATED.format("reference", "api.toml")]
    return "\n\n".join([*header, skeleton(book), api_table(book)])
