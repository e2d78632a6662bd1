"""The Markdown note of a tuning run."""

import re
from dataclasses import dataclass

from ..timing import format_seconds
from .search import Trial


@dataclass(frozen=True)
class Outcome:
    """Of one shape. `rows` has, for the baseline and the others, the tiles and their seconds side by side."""

    title: str
    rows: dict[str, tuple[dict[str, int], float]]
    trials: list[Trial]
    limit: str
    is_stored: bool


def verdict(trial: Trial) -> str:
    if trial.rejection:
        return f"rejected, {trial.rejection}"
    return f"{format_seconds(trial.seconds)}, {trial.gain:.2f}x{', kept' if trial.is_kept else ''}"


def render(target: str, device: str, outcomes: list[Outcome]) -> str:
    lines = [f"# Tuning {_code(target)}", "", f"Device: {_code(device)}."]
    for outcome in outcomes:
        baseline = outcome.rows["baseline"][1]
        lines += ["", f"## {outcome.title}", "", "| | Tiles | Time | Gain |", "|---|---|---|---|"]
        for name, (tiles, seconds) in outcome.rows.items():
            values = _code(" ".join(f"{key}={value}" for key, value in tiles.items()))
            lines.append(f"| {name} | {values} | {format_seconds(seconds)} | {baseline / seconds:.2f}x |")
        lines += ["", f"The winner is limited by {outcome.limit}."]
        lines += ["", "Each trial was timed beside the best before it.", ""]
        lines += ["| Trial | Parameter | Change | Time | Gain | Verdict |", "|---|---|---|---|---|---|"]
        for number, trial in enumerate(outcome.trials, 1):
            gain = f"{trial.gain:.2f}x" if trial.gain else "-"
            fate = (
                f"rejected: {_code(trial.rejection)}"
                if trial.rejection
                else "**kept**"
                if trial.is_kept
                else "dropped"
            )
            change = f"{_code(trial.parameter)} | {trial.old} -> {trial.new}"
            lines.append(f"| {number} | {change} | {format_seconds(trial.seconds)} | {gain} | {fate} |")
    return "\n".join(lines) + "\n"


def _code(text: str) -> str:
    """A code span that no text can break out of, in a table's cell too."""
    text = "".join(letter if letter.isprintable() else " " for letter in text).replace("|", "\N{BROKEN BAR}")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
